// TLS on a socket of the event loop.
#pragma once

#include <openssl/types.h>

#include "base/async/socket.hpp"

namespace berth::http {

/// One task may read while another sends, once the handshake is over.
class TlsSocket {
public:
    enum class Side : std::uint8_t { client, server };

    TlsSocket(const Executor& executor, SSL_CTX* context, Fd socket, Side side);

    /// Throws unless it succeeds.
    Task<> shake_hands(Deadline deadline);

    /// Returns 0 at the end. Throws if no byte comes for `patience`.
    Task<std::size_t> read(std::span<char> buffer, std::optional<Millis> patience);
    Task<> send(std::string_view bytes, Deadline deadline);
    Task<> end_output(Deadline deadline);

    void close() { socket_.close(); }
    bool closed() const { return socket_.get() < 0; }
    SSL* session() const { return ssl_.get(); }

private:
    Task<> flush(Deadline deadline);
    Task<bool> fill(std::span<char> buffer, Deadline deadline);

    AsyncFd socket_;
    std::unique_ptr<SSL, void (*)(SSL*)> ssl_;
    Semaphore sending_{1};
};

}  // namespace berth::http
