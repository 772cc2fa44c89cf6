#include "guest/process/process_input.hpp"

#include <sys/epoll.h>

#include "base/fs/files.hpp"

namespace berth::guest {
namespace {

constexpr std::size_t max_pending_input = 4 * mib;

Error input_closed() { return {Code::conflict, "the process's standard input is closed", Reason::stdin_closed}; }

}  // namespace

void ProcessInput::open(Fd fd, bool terminal) {
    fd_ = std::move(fd);
    terminal_ = terminal;
    set_nonblocking(fd_);
    watch_ = poller_.watch(fd_, EPOLLOUT | EPOLLET, [this] { flush(); });
}

void ProcessInput::write(const channel::WriteInput& request, std::optional<StreamId> caller) {
    std::string_view bytes = request.data.value;
    const std::int64_t repeated = received_ - request.offset.value_or(received_);
    if (repeated < 0)
        throw Error(Code::invalid_request, "the input has a gap: its offset is " + std::to_string(received_));
    bytes.remove_prefix(std::min(repeated, std::ssize(bytes)));
    if (!bytes.empty() && (!fd_ || ending_)) throw input_closed();
    if (pending_.size() > max_pending_input || callers_.size() > 1024)
        throw Error(Code::capacity_unavailable, "the process does not read its input");
    received_ += std::ssize(bytes);
    pending_ += bytes;
    // A terminal has no end. It has a key for that, which means it only at the start of a line.
    if (!bytes.empty()) in_line_ = !bytes.ends_with('\n') && !bytes.ends_with('\r');
    if (request.close && terminal_ && fd_) pending_.append(std::exchange(in_line_, false) ? 2 : 1, '\x04');
    ending_ = ending_ || (request.close && !terminal_);
    if (caller) callers_.push_back(*caller);
    flush();
}

void ProcessInput::flush() {
    while (!pending_.empty()) {
        const ssize_t count = ::write(fd_.get(), pending_.data(), pending_.size());
        if (count < 0) return errno == EAGAIN ? void() : close();
        pending_.erase(0, count);
    }
    pending_.shrink_to_fit();
    for (const StreamId caller : std::exchange(callers_, {})) host_.reply(caller);
    if (ending_) close();
}

void ProcessInput::close() {
    watch_.run();
    fd_.reset();
    pending_.clear();
    pending_.shrink_to_fit();
    for (const StreamId caller : std::exchange(callers_, {})) host_.fail(caller, input_closed());
}

}  // namespace berth::guest
