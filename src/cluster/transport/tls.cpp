#include "cluster/transport/tls.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "base/crypto/crypto.hpp"
#include "cluster/calls.hpp"
#include "cluster/transport/framed.hpp"
#include "http/client.hpp"
#include "http/tls_socket.hpp"

namespace berth::cluster {
namespace {

using Side = http::TlsSocket::Side;

constexpr auto join_time = 10s;

class TlsStream final : public ByteStream {
public:
    TlsStream(const Executor& executor, const TlsContext& context, Fd socket, Side side)
        : socket_(executor, context.get(), std::move(socket), side) {}

    Task<> shake_hands(Deadline deadline) override { return socket_.shake_hands(deadline); }

    std::optional<std::string> peer_name() const override {
        const X509* certificate = SSL_get0_peer_certificate(socket_.session());
        if (certificate == nullptr || SSL_get_verify_result(socket_.session()) != X509_V_OK) return std::nullopt;
        return openssl::common_name(certificate);
    }

    std::string binding() const override {
        constexpr std::string_view label = "EXPORTER-Channel-Binding";
        std::string secret(32, '\0');
        openssl::require(SSL_export_keying_material(socket_.session(), reinterpret_cast<unsigned char*>(secret.data()),
                                                    secret.size(), label.data(), label.size(), nullptr, 0, 0) == 1,
                         "bind to the connection");
        return secret;
    }

    Task<std::size_t> read(std::span<char> buffer, Millis patience) override { return socket_.read(buffer, patience); }

    /// The other side's pings are its deadline.
    Task<> send(std::string_view bytes) override { return socket_.send(bytes, never); }
    void close() override { socket_.close(); }

private:
    http::TlsSocket socket_;
};

Task<std::shared_ptr<Connection>> dial_tls(Threads& threads, TlsContext context, std::string address) {
    Fd socket = co_await threads.run([&] { return http::connect_to("http://" + address); });
    co_return framed_connection(std::make_unique<TlsStream>(co_await boost::asio::this_coro::executor, context,
                                                            std::move(socket), Side::client));
}

Task<> ask_to_join(Connection& connection, std::string token, JoinRequest request, JoinReply& reply) {
    request.proof = join_proof(token, "worker", connection.binding());
    reply = co_await connection.call(to_replica::join, co_await deadline_in(join_time), request);
    if (!secrets_equal(std::exchange(reply.proof, {}), join_proof(token, "replica", connection.binding())))
        throw Error(Code::unauthorized, "the server does not know the join token");
}

}  // namespace

Dialer tls_dialer(Threads& threads, TlsContext context) {
    return std::bind_front(dial_tls, std::ref(threads), std::move(context));
}

Task<> accept_tls(AsyncFd& listener, TlsContext context, std::function<void(std::shared_ptr<Connection>)> accept) {
    const Executor executor = co_await boost::asio::this_coro::executor;
    while (co_await listener.wait_readable(never)) {
        Fd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
        const bool accepted = static_cast<bool>(socket);
        if (accepted) {
            const int on = 1;
            ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
            accept(framed_connection(std::make_unique<TlsStream>(executor, context, std::move(socket), Side::server)));
        }
        co_await sleep_for(accepted ? 0ms : 50ms);
    }
}

Task<Credentials> join(Threads& threads, std::string address, std::string token, std::string name, std::string mark) {
    const std::shared_ptr<Connection> connection =
        co_await dial_tls(threads, client_context(nullptr), std::move(address));
    co_await connection->shake_hands(co_await deadline_in(join_time));
    TaskGroup tasks(co_await boost::asio::this_coro::executor);
    connection->start(tasks, {64 * kib, 0, join_time}, {});
    const openssl::Key key = openssl::make_key();
    JoinReply reply;
    const std::optional<Error> error = co_await attempt(ask_to_join(
        *connection, std::move(token), {std::move(name), openssl::public_pem(key), "", std::move(mark)}, reply));
    connection->close("it has answered");
    co_await tasks.stop();
    if (error) throw Error(*error);
    co_return Credentials{credentials_format, std::move(reply), openssl::to_pem(key)};
}

}  // namespace berth::cluster
