// One TLS connection between a worker and a replica, with calls in both directions.
//
// A message is two 32-bit sizes, a JSON header and raw bytes. Both sides ping, so silence means that the way is gone.
#pragma once

#include "base/record.hpp"
#include "http/tls_socket.hpp"

namespace berth::cluster {

struct Parcel {
    json::value body;
    std::string bytes;
};

/// The error for a call that may or may not have arrived.
Error unreachable(const std::string& why);

/// Shared by its owner, its tasks and the calls under way.
class Wire : public std::enable_shared_from_this<Wire> {
public:
    struct Handlers {
        /// What it throws becomes the reply.
        std::function<Task<Parcel>(std::string call, Parcel arguments)> answer;

        /// For a message that wants no reply. It runs before any later one is looked at.
        std::function<void(const std::string& name, const json::value& body)> notice;
    };

    /// How much the other side can make this one hold.
    struct Limits {
        std::size_t message = 0;
        std::size_t calls = 0;
        Millis patience{};
        std::size_t in_all = std::numeric_limits<std::size_t>::max();  ///< Bytes, over the connection's life.
    };

    Wire(const Executor& executor, SSL_CTX* context, Fd socket, http::TlsSocket::Side side)
        : socket_(executor, context, std::move(socket), side), tasks_(executor) {}

    Task<> shake_hands(Deadline deadline) { return socket_.shake_hands(deadline); }

    /// The name in the other side's certificate, if it has shown one that is trusted.
    std::optional<std::string> peer_name() const;

    /// A secret that only the two ends of this connection have.
    std::string binding() const;

    void start(Limits limits, Handlers handlers);
    void set_limits(Limits limits);

    /// Throws the other side's error, or `unreachable` at the deadline or once closed.
    Task<Parcel> call(std::string name, Parcel arguments, Deadline deadline = never);
    void notify(std::string name, json::value body = nullptr);

    void close(const std::string& why);
    bool closed() const { return ended_.has_value(); }

    /// Returns why it closed.
    Task<std::string> wait_closed(Deadline deadline = never);

    struct Header;

private:
    struct Awaited;

    static Task<> guard(std::shared_ptr<Wire> self, Task<> task);
    Task<> receive();
    Task<> transmit();
    Task<> answer(Header request, std::string bytes);
    void handle(std::string_view header, std::string_view bytes);
    void send(const Header& header, std::string_view bytes = {});
    Task<> send_in_turn(Header header, std::string bytes);

    http::TlsSocket socket_;
    TaskGroup tasks_;
    Limits limits_;
    Handlers handlers_;
    std::string output_;
    std::map<std::int64_t, Awaited*> awaited_;
    std::int64_t last_id_ = 0;
    std::size_t answering_ = 0;
    std::optional<std::string> ended_;
    std::size_t received_ = 0;
    Semaphore bulk_turns_{2};
    Signal output_ready_;
    Signal output_taken_;
    Signal closed_;
};

}  // namespace berth::cluster
