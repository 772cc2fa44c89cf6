#include "channel/link.hpp"

#include "base/crypto/crypto.hpp"

namespace berth::channel {

class Link::OpenStream final : public Stream {
public:
    OpenStream(std::shared_ptr<Link> link, std::uint32_t id) : link_(std::move(link)), id_(id) {
        link_->readers_[id_] = &readable_;
        flush();
    }

    ~OpenStream() override {
        link_->readers_.erase(id_);
        link_->multiplexer_.abandon(id_);
        flush();
    }

    Task<std::optional<Frame>> read(Deadline deadline) override {
        for (;;) {
            if (std::optional<Frame> frame = link_->multiplexer_.take(id_)) {
                flush();
                co_return frame;
            }
            link_->throw_if_ended();
            if (!co_await readable_.wait(deadline)) co_return std::nullopt;
        }
    }

    Task<std::optional<std::size_t>> write(std::string_view bytes, Deadline deadline) override {
        Multiplexer& multiplexer = link_->multiplexer_;
        const auto settled = [&] { return link_->ended_ || multiplexer.closed(id_) || multiplexer.writable(id_); };
        if (!co_await link_->room_made_.wait_until(settled, deadline)) co_return 0;
        if (multiplexer.closed(id_)) co_return std::nullopt;
        link_->throw_if_ended();
        bytes = bytes.substr(0, max_input);
        if (!bytes.empty()) multiplexer.write(id_, bytes);
        flush();
        co_return bytes.size();
    }

    void end_input() override {
        link_->multiplexer_.write(id_, "");
        flush();
    }

private:
    void flush() {
        if (link_->multiplexer_.has_output()) link_->output_ready_.notify_all();
    }

    std::shared_ptr<Link> link_;
    std::uint32_t id_;
    Signal readable_;
};

/// Keeps the link alive for one of its tasks, and closes it when that task fails.
Task<> Link::serve(std::shared_ptr<Link> self, Socket socket, Task<> task) {
    const std::optional<Error> error = co_await attempt(std::move(task));
    if (self->socket_ != socket) co_return;
    self->close(error ? std::string("the guest's channel failed: ") + error->what() : "the guest's channel closed");
}

Link::Link(Executor executor, TaskGroup& tasks)
    : executor_(std::move(executor)), tasks_(tasks), multiplexer_(random_hex(12)) {}

void Link::plug(Fd socket) {
    if (ended_) return;
    socket_ = std::make_shared<AsyncFd>(executor_, std::move(socket));
    tasks_.spawn("channel", serve(shared_from_this(), socket_, transmit(socket_)));
    tasks_.spawn("channel", serve(shared_from_this(), socket_, receive(socket_)));
}

void Link::unplug() {
    if (socket_) std::exchange(socket_, nullptr)->close();
    output_ready_.notify_all();
}

Task<> Link::receive(Socket socket) {
    // One buffer serves every link, since no task suspends between filling it and emptying it.
    static std::string buffer(256 * kib, '\0');
    while (const std::size_t count = co_await socket->read(buffer, never)) {
        const bool greeted = multiplexer_.guest_version().has_value();
        for (const std::uint32_t stream : multiplexer_.receive({buffer.data(), count})) {
            readers_.at(stream)->notify_all();
        }
        if (!greeted) state_changed_.notify_all();
        room_made_.notify_all();
    }
}

Task<> Link::transmit(Socket socket) {
    for (;;) {
        co_await output_ready_.wait_until(
            [&] { return socket_ != socket || !last_words_.empty() || (!blocked_ && multiplexer_.has_output()); },
            never);
        if (socket_ != socket) co_return;
        room_made_.notify_all();
        // The owner's heartbeat is the deadline: it closes a link whose guest has stopped reading.
        co_await socket->send(last_words_.empty() ? multiplexer_.take_output() : std::exchange(last_words_, {}), never);
    }
}

Task<std::uint32_t> Link::greeted(Deadline deadline) {
    co_await state_changed_.wait_until([this] { return ended_ || multiplexer_.guest_version(); }, deadline);
    throw_if_ended();
    const std::optional<std::uint32_t> version = multiplexer_.guest_version();
    if (!version) throw Error(Code::service_unavailable, "the guest did not answer in time");
    co_return *version;
}

std::unique_ptr<Stream> Link::open(const Request& request) {
    throw_if_ended();
    return std::make_unique<OpenStream>(shared_from_this(), multiplexer_.open(request));
}

Task<> Link::resume(Resume request, Deadline deadline) {
    throw_if_ended();
    co_await await_result(std::make_unique<OpenStream>(shared_from_this(), multiplexer_.open(request)), deadline);
}

Task<json::value> Link::call(Call call, json::value arguments, Deadline deadline) {
    co_return co_await await_result(open({call, std::move(arguments)}), deadline);
}

Task<> Link::quiesce(Deadline deadline) {
    std::unique_ptr<Stream> stream = open({Call::freeze, nullptr});
    last_words_ += multiplexer_.take_output();
    blocked_ = true;
    co_await await_result(std::move(stream), deadline);
}

void Link::unblock() {
    blocked_ = false;
    output_ready_.notify_all();
}

void Link::close(const std::string& why) {
    if (ended_) return;
    ended_ = why;
    unplug();
    state_changed_.notify_all();
    room_made_.notify_all();
    for (const auto& [stream, readable] : readers_) readable->notify_all();
}

Task<bool> Link::wait_ended(Deadline deadline) {
    co_return co_await state_changed_.wait_until([this] { return ended_.has_value(); }, deadline);
}

void Link::throw_if_ended() const {
    if (ended_) throw channel_lost(*ended_);
}

}  // namespace berth::channel
