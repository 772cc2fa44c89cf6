// An HTTP/1.1 server. Every read and write has a deadline, and every buffer a bound.
#pragma once

#include "base/socket.hpp"
#include "http/message.hpp"

namespace berth::http {

/// One request and its reply: either `respond`, or `begin_stream` and any number of `write`s.
class Exchange {
public:
    virtual ~Exchange() = default;

    virtual const Request& request() const = 0;

    /// Throws `too_large` or `request_timeout`.
    virtual Task<std::string> read_body(std::size_t limit) = 0;

    virtual Task<> respond(Response response) = 0;
    virtual Task<> begin_stream(int status, Headers headers) = 0;

    /// Returns once the client's side has room for it.
    virtual Task<> write(std::string_view bytes) = 0;

    virtual bool responded() const = 0;
    virtual bool client_gone() const = 0;
};

class Handler {
public:
    virtual ~Handler() = default;

    /// If it throws, the connection is cut, so that a partial reply cannot pass for a whole one.
    virtual Task<> handle(Exchange& exchange) = 0;

    /// The reply to a request that is not even HTTP.
    virtual Response refuse(const Error& error) const = 0;
};

/// A listening TCP socket.
struct Listener {
    Fd socket;
    std::string address;  ///< `HOST:PORT`, with the port that was chosen for 0.

    /// Throws `conflict` if the address is taken.
    static Listener open(const std::string& address);
};

class Server {
public:
    Server(const Executor& executor, Fd listener, Handler& handler);

    /// Accepts connections until `stop_accepting`.
    Task<> run();

    /// Also ends each connection after its current request.
    void stop_accepting();

    /// Waits for requests under way, with or without the streams.
    Task<bool> drain(bool streams_too, Deadline deadline);

private:
    class Connection;
    Task<> serve(Fd socket);
    bool make_room();

    Executor executor_;
    AsyncFd listener_;
    Handler& handler_;
    TaskGroup connections_;
    std::size_t max_connections_;
    std::list<AsyncFd*> waiting_;  ///< Connections that have yet to send a whole header, oldest first.
    std::size_t requests_ = 0;
    std::size_t streams_ = 0;
    std::size_t body_bytes_ = 0;
    Signal request_ended_;
    bool stopping_ = false;
};

}  // namespace berth::http
