#include "http/tls.hpp"

#include <openssl/ssl.h>

#include <boost/asio/this_coro.hpp>

#include "base/crypto/openssl.hpp"
#include "http/tls_socket.hpp"

namespace berth::http {
namespace {

constexpr auto handshake_time = 10s;
constexpr auto relay_time = 10min;
constexpr std::size_t relay_piece = 32 * kib;

class TlsRelay {
public:
    TlsRelay(const Executor& executor, SSL_CTX* context, Fd client, Fd plain)
        : client_(executor, context, std::move(client), TlsSocket::Side::server), plain_(executor, std::move(plain)) {}

    Task<> run(Task<> conversation) {
        return both(both(then_close(inward()), attempt_outward()), then_close(linger_after(std::move(conversation))));
    }

private:
    Task<> then_close(Task<> direction) {
        co_await attempt(std::move(direction));
        client_.close();
        plain_.close();
        closed_.notify_all();
    }

    Task<> attempt_outward() {
        if (co_await attempt(outward())) plain_.close();
    }

    /// Closing with unread input would reset the connection, and the client might never see the reply.
    Task<> linger_after(Task<> conversation) {
        co_await std::move(conversation);
        co_await closed_.wait_until([this] { return client_.closed(); }, after(handshake_time));
    }

    Task<> inward() {
        co_await client_.shake_hands(after(handshake_time));
        std::string buffer(relay_piece, '\0');
        // The plain side has its own deadlines, and its end closes this one.
        while (const std::size_t count = co_await client_.read(buffer, std::nullopt))
            co_await plain_.send(std::string_view(buffer).substr(0, count), after(relay_time));
    }

    Task<> outward() {
        std::string buffer(relay_piece, '\0');
        while (const std::size_t count = co_await plain_.read(buffer, never))
            co_await client_.send(std::string_view(buffer).substr(0, count), after(relay_time));
        co_await client_.end_output(after(relay_time));
    }

    TlsSocket client_;
    AsyncFd plain_;
    Signal closed_;
};

}  // namespace

Tls::Tls(const Path& certificate, const Path& key) : context_(SSL_CTX_new(TLS_server_method()), SSL_CTX_free) {
    SSL_CTX* context = context_.get();
    openssl::require(context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) == 1, "set up TLS");
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
    openssl::require(SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) == 1,
                     "read the certificate in " + certificate.string());
    openssl::require(SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) == 1 &&
                         SSL_CTX_check_private_key(context) == 1,
                     "read the certificate's key, without a passphrase, in " + key.string());
}

Task<> Tls::relay(Fd client, Fd plain, Task<> conversation) const {
    TlsRelay relay(co_await boost::asio::this_coro::executor, context_.get(), std::move(client), std::move(plain));
    co_await relay.run(std::move(conversation));
}

}  // namespace berth::http
