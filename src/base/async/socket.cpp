#include "base/async/socket.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <cstring>

namespace berth {

using Descriptor = boost::asio::posix::stream_descriptor;

struct AsyncFd::State {
    /// A wait that met its deadline stays registered with Asio, and serves the next one.
    struct Direction {
        bool registered = false;
        Signal ready;
    };

    State(const Executor& executor, Fd fd) : descriptor(executor, fd.release()) {}

    Descriptor descriptor;
    Direction reading;
    Direction writing;
};

AsyncFd::AsyncFd(const Executor& executor, Fd fd) {
    set_nonblocking(fd);
    state_ = std::make_shared<State>(executor, std::move(fd));
}

AsyncFd::AsyncFd(AsyncFd&& other) noexcept = default;

AsyncFd& AsyncFd::operator=(AsyncFd&& other) noexcept {
    close();
    state_ = std::move(other.state_);
    return *this;
}

AsyncFd::~AsyncFd() { close(); }

int AsyncFd::get() const { return state_->descriptor.native_handle(); }

void AsyncFd::close() {
    boost::system::error_code ignored;
    if (state_) std::ignore = state_->descriptor.close(ignored);
}

Fd AsyncFd::release() { return Fd(state_->descriptor.release()); }

Task<bool> AsyncFd::wait(bool for_writing, Deadline deadline) {
    if (get() < 0) co_return false;
    State::Direction& direction = for_writing ? state_->writing : state_->reading;
    if (!std::exchange(direction.registered, true)) {
        state_->descriptor.async_wait(for_writing ? Descriptor::wait_write : Descriptor::wait_read,
                                      [state = state_, &direction](boost::system::error_code) {
                                          direction.registered = false;
                                          direction.ready.notify_all();
                                      });
    }
    co_return co_await direction.ready.wait(deadline);
}

Task<bool> AsyncFd::wait_readable(Deadline deadline) {
    for (;;) {
        pollfd request{get(), POLLIN, 0};
        if (::poll(&request, 1, 0) > 0) co_return true;
        if (!co_await wait(false, deadline)) co_return false;
    }
}

Task<std::size_t> AsyncFd::read(std::span<char> buffer, Deadline deadline) {
    // Always passes through the event loop, so that a peer that never stops sending cannot starve other tasks.
    while (get() >= 0) {
        if (!co_await wait(false, deadline)) throw Error(Code::service_unavailable, "timed out waiting for a reply");
        if (get() < 0) break;
        const ssize_t count = ::read(get(), buffer.data(), buffer.size());
        if (count >= 0) co_return count;
        if (errno == ECONNRESET) break;
        if (errno != EAGAIN) throw system_error("read");
    }
    co_return 0;
}

namespace {

ssize_t send_once(int socket, std::string_view data, int attached) {
    iovec part{const_cast<char*>(data.data()), data.size()};
    msghdr message{};
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    if (attached >= 0) {
        message.msg_control = control.data();
        message.msg_controllen = control.size();
        cmsghdr* header = CMSG_FIRSTHDR(&message);
        *header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        std::memcpy(CMSG_DATA(header), &attached, sizeof(int));
    }
    return ::sendmsg(socket, &message, MSG_NOSIGNAL);
}

/// Sockets are named through a descriptor, since `sun_path` holds only 107 bytes.
Fd unix_socket(const std::string& name, int (*action)(int, const sockaddr*, socklen_t), const std::string& step) {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    name.copy(address.sun_path, sizeof address.sun_path - 1);
    Fd socket(check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
    check(action(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), step);
    return socket;
}

}  // namespace

Task<> AsyncFd::send(std::string_view data, Deadline deadline, int attached) {
    while (!data.empty()) {
        const ssize_t count = send_once(get(), data, attached);
        if (count >= 0) {
            data.remove_prefix(count);
            attached = -1;
        } else if (errno != EAGAIN) {
            throw system_error("send");
        } else if (!co_await wait(true, deadline)) {
            throw Error(Code::service_unavailable, "timed out sending");
        }
    }
}

Fd listen_unix(const Path& path) {
    std::filesystem::remove(path);
    const Fd directory = open_file(path.parent_path(), O_PATH | O_DIRECTORY);
    Fd socket = unix_socket(path_of(directory) / path.filename(), ::bind, "bind " + path.string());
    check(::listen(socket.get(), 8), "listen");
    return socket;
}

Fd connect_unix(const Path& path) {
    // Never through a link, which whoever owns the directory could point at any socket of the host.
    const Fd file = open_file(path, O_PATH | O_NOFOLLOW);
    return unix_socket(path_of(file), ::connect, "connect to " + path.string());
}

}  // namespace berth
