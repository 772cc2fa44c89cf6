#include "http/websocket.hpp"

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket.hpp>

#include "http/client.hpp"

namespace berth::http {
namespace {

namespace wire = boost::beast::websocket;
using Transport = boost::asio::generic::stream_protocol;

constexpr auto handshake_time = 10s;
constexpr auto ping_interval = 15s;
/// The peer may be a pager. One that is gone is found much sooner, by TCP's keepalive.
constexpr auto message_time = 10min;

}  // namespace

/// Shared with the operations under way, which may outlast the WebSocket.
struct WebSocket::State : std::enable_shared_from_this<State> {
    State(const Executor& executor, Fd socket) : stream(executor, Transport(AF_INET, 0), socket.release()) {
        stream.read_message_max(max_message);
        stream.auto_fragment(false);
    }

    void cut() {
        closed = true;
        boost::system::error_code ignored;
        std::ignore = stream.next_layer().close(ignored);
        changed.notify_all();
    }

    /// Runs one operation that writes, in its turn. If it fails or is late, the connection is cut.
    Task<> perform(Clock::duration patience,
                   std::function<void(std::function<void(boost::system::error_code)>)> start) {
        const ScopeExit turn = co_await writing.acquire();
        if (closed) co_return;
        busy = true;
        start([self = shared_from_this()](boost::system::error_code error) {
            self->busy = false;
            if (error) self->cut();
            self->changed.notify_all();
        });
        if (!co_await changed.wait_until([this] { return !busy; }, after(patience))) cut();
        co_await changed.wait_until([this] { return !busy; }, never);
    }

    wire::stream<Transport::socket, false> stream;
    boost::beast::flat_buffer incoming;
    std::optional<Message> message;
    bool reading = false;
    bool busy = false;
    bool closed = false;
    Semaphore writing{1};
    Signal changed;
    Deadline ping_at = after(ping_interval);
};

WebSocket::WebSocket(const Executor& executor, Fd socket)
    : state_(std::make_shared<State>(executor, std::move(socket))) {}

WebSocket::~WebSocket() { state_->cut(); }

bool WebSocket::closed() const { return state_->closed && !state_->message; }

Task<std::unique_ptr<WebSocket>> WebSocket::accept(Exchange& exchange, std::string protocol) {
    wire::request_type request(boost::beast::http::verb::get, "/", 11);
    for (const auto& [name, value] : exchange.request().headers) request.set(name, value);
    auto socket = std::make_unique<WebSocket>(co_await boost::asio::this_coro::executor, exchange.take_over().first);
    State& state = *socket->state_;
    state.stream.set_option(wire::stream_base::decorator([protocol](wire::response_type& response) {
        response.set("Server", "Berth");
        if (!protocol.empty()) response.set("Sec-WebSocket-Protocol", protocol);
    }));
    co_await state.perform(handshake_time, [&](auto done) { state.stream.async_accept(request, std::move(done)); });
    if (state.closed) throw Error(Code::invalid_request, "the WebSocket's handshake failed");
    co_return socket;
}

Task<std::unique_ptr<WebSocket>> WebSocket::connect(std::string url, Headers headers, Response& refusal) {
    const std::size_t host = url.find("//") + 2;
    const std::size_t path = url.find('/', host);
    auto socket = std::make_unique<WebSocket>(co_await boost::asio::this_coro::executor, connect_to(url));
    State& state = *socket->state_;
    state.stream.set_option(wire::stream_base::decorator([headers](wire::request_type& request) {
        for (const auto& [name, value] : headers) request.set(name, value);
    }));
    wire::response_type response;
    response.result(0);
    // The server may have to wake the sandbox first.
    co_await state.perform(6min, [&](auto done) {
        state.stream.async_handshake(response, url.substr(host, path - host), url.substr(path), std::move(done));
    });
    if (!state.closed) co_return socket;
    if (response.result_int() < 400 || response.body().empty())
        throw Error(Code::service_unavailable, "the server did not open a WebSocket", Reason::unreachable);
    refusal = {static_cast<int>(response.result_int()), {}, response.body()};
    co_return nullptr;
}

Task<std::optional<WebSocket::Message>> WebSocket::read(Deadline deadline) {
    State& state = *state_;
    if (!state.message && !state.closed && !std::exchange(state.reading, true)) {
        state.stream.async_read(state.incoming, [self = state_](boost::system::error_code error, std::size_t size) {
            self->reading = false;
            if (error) return self->cut();
            self->message = {std::string(static_cast<const char*>(self->incoming.data().data()), size),
                             self->stream.got_binary()};
            self->incoming.clear();
            self->changed.notify_all();
        });
    }
    co_await state.changed.wait_until([&] { return state.message || state.closed; }, deadline);
    co_return std::exchange(state.message, std::nullopt);
}

Task<> WebSocket::send(std::string data, bool binary) {
    co_await state_->perform(message_time, [&](auto done) {
        state_->stream.binary(binary);
        state_->stream.async_write(
            boost::asio::buffer(data),
            [done = std::move(done)](boost::system::error_code error, std::size_t /*size*/) { done(error); });
    });
}

Task<> WebSocket::keep_alive() {
    if (Clock::now() < state_->ping_at) co_return;
    state_->ping_at = after(ping_interval);
    co_await state_->perform(message_time, [&](auto done) { state_->stream.async_ping({}, std::move(done)); });
}

void WebSocket::set_limit(std::size_t bytes) { state_->stream.read_message_max(bytes); }

Task<> WebSocket::close(Millis patience) {
    co_await state_->perform(patience,
                             [&](auto done) { state_->stream.async_close(wire::close_code::normal, std::move(done)); });
    state_->cut();
}

}  // namespace berth::http
