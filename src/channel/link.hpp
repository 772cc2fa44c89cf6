// One connection to a guest's agent: a Multiplexer on a socket.
#pragma once

#include "base/async/socket.hpp"
#include "channel/multiplexer.hpp"
#include "channel/stream.hpp"

namespace berth::channel {

/// Shared by its owner, its two I/O tasks and its streams. It lasts until `close`, or until the connection fails.
class Link : public std::enable_shared_from_this<Link> {
public:
    /// Queues the greeting.
    Link(Executor executor, TaskGroup& tasks);

    /// Starts the I/O tasks. A socket can be unplugged while the link is quiet, and the streams go on over the next.
    void plug(Fd socket);
    void unplug();
    bool plugged() const { return socket_ != nullptr; }

    /// Returns the guest's protocol version once it has answered.
    Task<std::uint32_t> greeted(Deadline deadline);

    std::unique_ptr<Stream> open(const Request& request);
    Task<> resume(Resume request, Deadline deadline);
    Task<json::value> call(Call call, json::value arguments, Deadline deadline);

    /// Freezes the workload and empties the channel in both directions, so that no byte reaches the guest's memory
    /// while a snapshot copies it. Requests queue until `unblock`, also if this throws.
    Task<> quiesce(Deadline deadline);
    void unblock();

    /// The guest is not told, so it holds its readers' places.
    void close(const std::string& why);

    /// Why it closed, once it has.
    const std::optional<std::string>& ended() const { return ended_; }
    void throw_if_ended() const;
    Task<bool> wait_ended(Deadline deadline);

private:
    class OpenStream;

    using Socket = std::shared_ptr<AsyncFd>;

    static Task<> serve(std::shared_ptr<Link> self, Socket socket, Task<> task);
    Task<> receive(Socket socket);
    Task<> transmit(Socket socket);

    Executor executor_;
    TaskGroup& tasks_;
    Socket socket_;
    Multiplexer multiplexer_;
    std::map<std::uint32_t, Signal*> readers_;
    bool blocked_ = false;
    std::string last_words_;  ///< What was queued when the link was blocked.
    Signal output_ready_;
    Signal room_made_;
    Signal state_changed_;
    std::optional<std::string> ended_;
};

}  // namespace berth::channel
