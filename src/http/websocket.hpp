// Either end of a WebSocket. One task may read while any number send.
#pragma once

#include "http/server.hpp"

namespace berth::http {

class WebSocket {
public:
    struct Message {
        std::string data;
        bool binary = false;
    };
    static constexpr std::size_t max_message = 1U << 20U;

    /// `protocol` is the one to choose, if it is not empty.
    static Task<std::unique_ptr<WebSocket>> accept(Exchange& exchange, std::string protocol);

    /// Null if the server has answered otherwise, and then `refusal` is how.
    static Task<std::unique_ptr<WebSocket>> connect(std::string url, Headers headers, Response& refusal);

    WebSocket(const Executor& executor, Fd socket);
    WebSocket(const WebSocket&) = delete;
    WebSocket& operator=(const WebSocket&) = delete;
    ~WebSocket();

    /// Nothing at the deadline, or once it has closed.
    Task<std::optional<Message>> read(Deadline deadline);

    /// Returns once the peer's side has room. It does nothing once closed.
    Task<> send(std::string data, bool binary = false);

    /// Call it when there has been nothing to say. It pings now and then, which keeps proxies from closing.
    Task<> keep_alive();

    /// The peer answers only when it has read all before, and cutting it off sooner could lose that.
    Task<> close(Millis patience = 1min);

    /// A longer message ends the connection.
    void set_limit(std::size_t bytes);
    bool closed() const;

private:
    struct State;
    std::shared_ptr<State> state_;
};

}  // namespace berth::http
