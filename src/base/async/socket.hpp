// A descriptor on the event loop, and Unix sockets.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "base/async/async.hpp"
#include "base/fs/files.hpp"

namespace berth {

/// One reader and one writer may wait at a time. The owner keeps it alive until they have returned.
class AsyncFd {
public:
    AsyncFd(const Executor& executor, Fd fd);
    AsyncFd(AsyncFd&& other) noexcept;
    AsyncFd& operator=(AsyncFd&& other) noexcept;
    ~AsyncFd();

    int get() const;

    /// False at the deadline, or once closed.
    Task<bool> wait_readable(Deadline deadline);

    /// Returns 0 at the end of the stream, on a reset, and once closed. Throws at the deadline.
    Task<std::size_t> read(std::span<char> buffer, Deadline deadline);

    /// Writes all of `data` to a socket, with the descriptor `attached` if it is not -1.
    Task<> send(std::string_view data, Deadline deadline, int attached = -1);

    void close();

    /// Gives the descriptor up. Nobody may be waiting.
    Fd release();

private:
    struct State;
    Task<bool> wait(bool for_writing, Deadline deadline);

    std::shared_ptr<State> state_;
};

/// These accept paths of any length. Connecting does not wait for the listener to accept.
Fd listen_unix(const Path& path);
Fd connect_unix(const Path& path);

}  // namespace berth
