#include "http/tls_socket.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "base/crypto/openssl.hpp"

namespace berth::http {
namespace {

constexpr std::size_t send_piece = 256 * kib;
constexpr auto alert_time = 10s;

Error tls_failed(const std::string& why) { return {Code::service_unavailable, "TLS has failed: " + why}; }

}  // namespace

TlsSocket::TlsSocket(const Executor& executor, SSL_CTX* context, Fd socket, Side side)
    : socket_(executor, std::move(socket)), ssl_(SSL_new(context), SSL_free) {
    openssl::require(ssl_ != nullptr, "start TLS");
    SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    side == Side::server ? SSL_set_accept_state(ssl_.get()) : SSL_set_connect_state(ssl_.get());
}

/// Both directions make records, which have to leave in order.
Task<> TlsSocket::flush(Deadline deadline) {
    BIO* made = SSL_get_wbio(ssl_.get());
    if (BIO_ctrl_pending(made) == 0) co_return;
    const ScopeExit turn = co_await sending_.acquire();
    std::string records(BIO_ctrl_pending(made), '\0');
    BIO_read(made, records.data(), static_cast<int>(records.size()));
    co_await socket_.send(records, deadline);
}

Task<bool> TlsSocket::fill(std::span<char> buffer, Deadline deadline) {
    const std::size_t count = co_await socket_.read(buffer, deadline);
    co_return count != 0 && BIO_write(SSL_get_rbio(ssl_.get()), buffer.data(), static_cast<int>(count)) > 0;
}

Task<> TlsSocket::shake_hands(Deadline deadline) {
    std::string buffer(4 * kib, '\0');
    for (;;) {
        ERR_clear_error();
        const int status = SSL_do_handshake(ssl_.get());
        const bool waits = SSL_get_error(ssl_.get(), status) == SSL_ERROR_WANT_READ;
        const std::string why = status == 1 || waits ? "" : openssl::take_error();
        co_await flush(deadline);
        if (status == 1) co_return;
        if (!waits) throw tls_failed(why);
        if (!co_await fill(buffer, deadline)) throw tls_failed("the other side has hung up");
    }
}

Task<std::size_t> TlsSocket::read(std::span<char> buffer, std::optional<Millis> patience) {
    for (;;) {
        ERR_clear_error();
        const int count = SSL_read(ssl_.get(), buffer.data(), static_cast<int>(buffer.size()));
        const bool ended = count <= 0 && SSL_get_error(ssl_.get(), count) != SSL_ERROR_WANT_READ;
        ERR_clear_error();
        // Whatever else it has to say leaves with the next bytes that are sent.
        if (ended) co_await flush(after(alert_time));
        if (count > 0) co_return count;
        if (ended || !co_await fill(buffer, patience ? after(*patience) : never)) co_return 0;
    }
}

Task<> TlsSocket::send(std::string_view bytes, Deadline deadline) {
    while (!bytes.empty()) {
        const int count = SSL_write(ssl_.get(), bytes.data(), static_cast<int>(std::min(bytes.size(), send_piece)));
        if (count <= 0) throw tls_failed(openssl::take_error());
        bytes.remove_prefix(count);
        co_await flush(deadline);
    }
}

Task<> TlsSocket::end_output(Deadline deadline) {
    if (SSL_shutdown(ssl_.get()) < 0) throw tls_failed(openssl::take_error());
    co_await flush(deadline);
    ::shutdown(socket_.get(), SHUT_WR);
}

}  // namespace berth::http
