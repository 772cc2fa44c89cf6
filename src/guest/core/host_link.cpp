#include "guest/core/host_link.hpp"

#include <sys/socket.h>
// After the header that it depends on.
#include <linux/vm_sockets.h>

#include <array>
#include <thread>

#include "base/fs/files.hpp"

namespace berth::guest {

using channel::FrameType;

namespace {

Fd open_port() {
    for (const Deadline deadline = after(20s); Clock::now() < deadline; std::this_thread::sleep_for(2ms)) {
        for (const std::string& port : list_directory("/sys/class/virtio-ports")) {
            if (read_file_if_present("/sys/class/virtio-ports/" + port + "/name") == "berth\n") {
                return open_file("/dev/" + port, O_RDWR | O_NONBLOCK);
            }
        }
    }
    throw Error(Code::internal, "the VM has no virtio-serial port named berth");
}

Fd listen_on_vsock() {
    Fd socket(check(::socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "open vsock"));
    const sockaddr_vm address{.svm_family = AF_VSOCK, .svm_port = channel::vsock_port, .svm_cid = VMADDR_CID_ANY};
    check(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind vsock");
    check(::listen(socket.get(), 8), "listen on vsock");
    return socket;
}

}  // namespace

HostLink::HostLink(Poller& poller, Handlers handlers) : poller_(poller), handlers_(std::move(handlers)) {
    if (::secure_getenv(channel::vsock_variable) == nullptr) {
        use(open_port());
    } else {
        listener_ = listen_on_vsock();
        listener_watch_ = poller.watch(listener_, EPOLLIN, [this] { accept(); });
    }
}

void HostLink::use(Fd port) {
    watch_.run();
    port_ = std::move(port);
    // Edge-triggered, because the port reports a hang-up for as long as the host is away.
    watch_ = poller_.watch(port_, EPOLLIN | EPOLLOUT | EPOLLET, [this] { receive(); });
}

void HostLink::accept() {
    sockaddr_vm peer{};
    socklen_t size = sizeof peer;
    Fd socket(::accept4(listener_.get(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket && peer.svm_cid == VMADDR_CID_HOST) use(std::move(socket));
}

void HostLink::receive() {
    std::array<char, 32 * kib> buffer;
    for (;;) {
        const ssize_t count = ::read(port_.get(), buffer.data(), buffer.size());
        // News of a hang-up travels apart from the data and may be out of date, so it only starts a timer.
        const bool hung_up = count == 0 || (count < 0 && errno != EAGAIN);
        give_up_at_ = hung_up ? std::optional(give_up_at_.value_or(after(hold_time))) : std::nullopt;
        if (count <= 0) return;
        silent_after_.reset();
        decoder_.feed({buffer.data(), static_cast<std::size_t>(count)});
        while (decoder_.skip_past(channel::sync_marker)) {
            disconnect();
            synchronized_ = true;
        }
        try {
            while (synchronized_) {
                const std::optional<channel::Frame> frame = decoder_.next();
                if (!frame) break;
                handle(*frame);
            }
        } catch (const Error&) {
            disconnect();
        }
        if (!synchronized_) decoder_.discard();
    }
}

void HostLink::handle(const channel::Frame& frame) {
    const StreamId stream = (connection_ << 32U) | frame.stream;
    if (frame.type == FrameType::hello) {
        output_ += std::string(channel::sync_marker) + frame.payload;
        channel::append_frame(output_, FrameType::hello, channel::protocol_version, "");
    } else if (frame.type == FrameType::open || frame.type == FrameType::resume) {
        credit_[stream] = channel::initial_credit;
        try {
            if (frame.type == FrameType::open)
                return handlers_.request(stream, decode<channel::Request>(frame.payload));
            handlers_.resume(channel::Resume::from_words(frame.payload));
            reply(stream);
        } catch (const std::exception&) {
            fail(stream, to_error(std::current_exception()));
        }
    } else if (frame.type == FrameType::credit && credit_.contains(stream)) {
        credit_[stream] += parse_integer(frame.payload).value_or(0);
        handlers_.credit(stream);
    } else if (frame.type == FrameType::input && credit_.contains(stream) && !frame.payload.empty()) {
        handlers_.input(stream, std::string_view(frame.payload).substr(1));
    } else if (frame.type == FrameType::close && credit_.erase(stream) != 0) {
        handlers_.abandoned(stream);
    }
}

void HostLink::disconnect() {
    synchronized_ = false;
    ++connection_;
    output_.clear();
    written_ = 0;
    if (credit_.empty()) return;
    credit_.clear();
    handlers_.disconnected();
}

std::optional<Deadline> HostLink::tick() {
    if (credit_.empty() || !give_up_at_) return std::nullopt;
    if (Clock::now() < *give_up_at_) return give_up_at_;
    for (const auto& [stream, credit] : std::exchange(credit_, {})) handlers_.abandoned(stream);
    return std::nullopt;
}

bool HostLink::has_credit(StreamId stream) const {
    const auto found = credit_.find(stream);
    return found != credit_.end() && found->second > 0;
}

void HostLink::send(StreamId stream, FrameType type, std::string_view head, std::string_view tail) {
    const auto found = credit_.find(stream);
    if (found == credit_.end()) return;
    if (type != FrameType::credit) found->second -= channel::cost_of(head.size() + tail.size());
    channel::append_frame(output_, type, static_cast<std::uint32_t>(stream), head, tail);
    if (type == FrameType::close) credit_.erase(found);
}

void HostLink::reply(StreamId stream, json::value result) {
    send(stream, FrameType::close, result.is_null() ? "" : encode(channel::Reply{.result = std::move(result)}));
}

void HostLink::fail(StreamId stream, const Error& error) {
    send(stream, FrameType::close, encode(channel::Reply{.failure = Failure::from(error)}));
}

void HostLink::flush() {
    const std::size_t end = std::min(output_.size(), silent_after_.value_or(output_.size()));
    while (written_ < end) {
        const ssize_t count = ::write(port_.get(), output_.data() + written_, end - written_);
        if (count <= 0) break;
        written_ += count;
    }
    if (!silent_after_ && written_ * 2 >= output_.size()) output_.erase(0, std::exchange(written_, 0));
}

}  // namespace berth::guest
