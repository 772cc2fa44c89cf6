// An HTTP/1.1 server. Every read and write has a deadline, and every buffer a bound.
#pragma once

#include "base/async/socket.hpp"
#include "http/message.hpp"
#include "http/tls.hpp"

namespace berth::http {

/// One request and its reply: either `respond`, or `begin_stream` and any number of `write`s.
class Exchange {
public:
    virtual ~Exchange() = default;

    virtual const Request& request() const = 0;

    /// Throws `too_large` or `request_timeout`.
    virtual Task<std::string> read_body(std::size_t limit) = 0;

    /// The next part of the body, which is empty at its end. Nothing at the deadline.
    virtual Task<std::optional<std::string>> read_some(Deadline deadline) = 0;

    virtual Task<> respond(Response response) = 0;

    /// With `length`, a stream of any other length cuts the connection.
    virtual Task<> begin_stream(int status, Headers headers, std::optional<std::int64_t> length) = 0;

    /// Returns once the client's side has room for it.
    virtual Task<> write(std::string_view bytes) = 0;

    /// For a stream without a length.
    virtual void set_trailer(const std::string& name, const std::string& value) = 0;

    /// In place of a reply: the connection, with the bytes that have been read past the request.
    virtual std::pair<Fd, std::string> take_over() = 0;

    /// That of the reply, or 0 if none has begun.
    virtual int status() const = 0;
    bool responded() const { return status() != 0; }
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
    /// With `tls`, only clients on this host may do without it.
    Server(const Executor& executor, Fd listener, Handler& handler, std::optional<Tls> tls = std::nullopt);

    /// Accepts connections until `stop_accepting`.
    Task<> run();

    /// Also ends each connection after its current request.
    void stop_accepting();

    /// Waits for requests under way, with or without the streams.
    Task<bool> drain(bool streams_too, Deadline deadline);

private:
    class Connection;
    Task<> serve(Fd socket);
    Task<> converse(Fd socket, bool over_tls);
    bool make_room();

    Executor executor_;
    AsyncFd listener_;
    Handler& handler_;
    std::optional<Tls> tls_;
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
