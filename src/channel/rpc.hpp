// Calls in both directions over a socket, one line of JSON each. The peer may be hostile: a line, the calls that it has
// under way, how fast it is read and what waits to be sent to it are all bounded.
#pragma once

#include "base/async/socket.hpp"
#include "base/record.hpp"

namespace berth::channel {

/// Shared by its owner and its tasks.
class Rpc : public std::enable_shared_from_this<Rpc> {
public:
    /// What it throws becomes the reply.
    using Handler = std::function<Task<json::value>(std::string call, json::value arguments)>;

    enum class Peer : std::uint8_t { worker, gateway };

    Rpc(const Executor& executor, Fd socket, Peer peer, Handler handler);

    void start(TaskGroup& tasks);
    void close();
    bool closed() const { return closed_; }
    Task<> wait_closed();

    /// Throws the peer's error, or `service_unavailable` at the deadline or once closed.
    Task<json::value> call(std::string name, json::value arguments, Deadline deadline);

    struct Message;

private:
    static Task<> guard(std::shared_ptr<Rpc> self, Task<> task);
    Task<> receive(TaskGroup& tasks);
    Task<> transmit();
    Task<> answer(Message request, std::size_t size);
    void handle(const std::string& line, TaskGroup& tasks);
    void send(const Message& message);

    AsyncFd socket_;
    Peer peer_;
    std::size_t max_line_;
    Handler handler_;
    std::string output_;
    std::map<std::int64_t, std::optional<Message>*> awaited_;
    std::int64_t last_id_ = 0;
    std::size_t answering_ = 0;
    std::size_t answering_bytes_ = 0;
    bool closed_ = false;
    Signal changed_;
};

}  // namespace berth::channel
