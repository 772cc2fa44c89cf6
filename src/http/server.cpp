#include "http/server.hpp"

#include <fmt/format.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>

#include <boost/beast/http/error.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>

#include "base/text.hpp"

namespace berth::http {
namespace {

namespace beast = boost::beast::http;

constexpr std::uint32_t max_header = 32 * kib;
constexpr std::size_t max_total_body_bytes = 256 * mib;
constexpr auto stall_time = 10s;
constexpr auto body_time = 120s;
constexpr auto idle_time = 75s;
constexpr auto reply_time = 60s;

/// A reader of a stream may be a pager. One that is gone is found much sooner, by TCP's keepalive.
constexpr auto stream_time = 10min;

void tune(const Fd& socket) {
    const auto set = [&](int level, int name, int value) {
        ::setsockopt(socket.get(), level, name, &value, sizeof value);
    };
    set(IPPROTO_TCP, TCP_NODELAY, 1);
    // Keeps a slow reader close to the guest, whose retained output then covers all that a cut can lose.
    set(IPPROTO_TCP, TCP_NOTSENT_LOWAT, 256 * kib);
    set(SOL_SOCKET, SO_KEEPALIVE, 1);
    set(IPPROTO_TCP, TCP_KEEPIDLE, 30);
    set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
    set(IPPROTO_TCP, TCP_KEEPCNT, 3);
}

bool is_from_this_host(int socket) {
    const auto address_of = [&](auto ask) {
        sockaddr_in6 address{};
        socklen_t size = sizeof address;
        if (ask(socket, reinterpret_cast<sockaddr*>(&address), &size) != 0) return std::string();
        // Where either family has it.
        const std::string_view bytes(reinterpret_cast<const char*>(&address), sizeof address);
        return std::string(address.sin6_family == AF_INET ? bytes.substr(4, 4) : bytes.substr(8, 16));
    };
    const std::string peer = address_of(::getpeername);
    return !peer.empty() && (peer == address_of(::getsockname) || (peer.size() == 4 && peer[0] == 127));
}

/// Leaves half of the descriptors for VMs and files. A connection over TLS takes three.
std::size_t connection_limit(bool with_tls) {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    return std::min<std::size_t>(limit.rlim_cur / (with_tls ? 6 : 2), 8192);
}

/// Unlike Beast's string_body, it takes memory for the bytes that arrive, not for those that the header announces.
struct GrowingBody {
    using value_type = std::string;

    class reader {  // NOLINT(readability-identifier-naming): Beast's name for it.
    public:
        template <class Header>
        reader(Header& /*header*/, std::string& body) : body_(body) {}

        static void init(const boost::optional<std::uint64_t>& /*length*/, boost::system::error_code& error) {
            error = {};
        }
        static void finish(boost::system::error_code& error) { error = {}; }

        std::size_t put(const boost::asio::const_buffer& bytes, boost::system::error_code& error) {
            error = {};
            body_.append(static_cast<const char*>(bytes.data()), bytes.size());
            return bytes.size();
        }

    private:
        std::string& body_;
    };
};

Error too_large(std::size_t limit) { return {Code::too_large, fmt::format("the body is larger than {} bytes", limit)}; }

}  // namespace

class Server::Connection final : public Exchange {
public:
    Connection(Server& server, Fd socket, bool over_tls)
        : server_(server), socket_(server.executor_, std::move(socket)), over_tls_(over_tls) {}

    Task<> run() {
        for (Deadline first_byte = after(stall_time); !server_.stopping_; first_byte = after(idle_time)) {
            parser_ = std::make_unique<beast::request_parser<GrowingBody>>();
            request_ = {};
            status_ = 0;
            streaming_ = invited_ = false;
            unsent_.reset();
            trailer_.clear();
            if (const std::optional<Error> error = co_await attempt(read_header(first_byte))) {
                co_await respond(server_.handler_.refuse(*error));
                break;
            }
            if (!parser_->is_header_done()) co_return;
            co_await answer();
            if (!keep_alive_) break;
        }
        co_await linger();
    }

    const Request& request() const override { return request_; }
    int status() const override { return status_; }

    bool client_gone() const override {
        pollfd state{socket_.get(), POLLRDHUP, 0};
        return ::poll(&state, 1, 0) != 0;
    }

    Task<std::string> read_body(std::size_t limit) override {
        if (parser_->content_length().value_or(0) > limit) throw too_large(limit);
        co_await invite_body();
        std::string body;
        const Deadline deadline = after(body_time);
        ScopeExit counted;
        while (!parser_->is_done()) {
            const bool advanced = parse();
            body += std::exchange(parser_->get().body(), {});
            if (body.size() > limit) throw too_large(limit);
            counted.run();
            server_.body_bytes_ += body.size();
            counted = ScopeExit([this, size = body.size()] { server_.body_bytes_ -= size; });
            if (body.size() > 64 * kib && server_.body_bytes_ > max_total_body_bytes) {
                throw Error(Code::rate_limited, "the server is receiving too many large requests");
            }
            if (advanced) continue;
            if (pending_.size() > max_header) throw Error(Code::invalid_request, "a chunk's header is too long");
            if (!co_await fill(std::min(deadline, after(stall_time)), "body"))
                throw Error(Code::invalid_request, "the body ends early");
        }
        co_return body;
    }

    Task<std::optional<std::string>> read_some(Deadline deadline) override {
        co_await invite_body();
        while (parser_->get().body().empty() && !parser_->is_done()) {
            if (parse()) continue;
            if (pending_.size() > max_header) throw Error(Code::invalid_request, "a chunk's header is too long");
            if (!co_await socket_.wait_readable(deadline)) co_return std::nullopt;
            if (!co_await fill(after(stall_time), "body")) throw Error(Code::invalid_request, "the body ends early");
        }
        co_return std::exchange(parser_->get().body(), {});
    }

    Task<> respond(Response response) override {
        if (response.status != 204)
            response.headers.emplace_back("Content-Length", std::to_string(response.body.size()));
        std::string head = format_head(response.status, response.headers);
        if (request_.method == "HEAD") response.body.clear();
        if (response.body.size() < 64 * kib) head += std::exchange(response.body, {});
        co_await send(head, reply_time);
        co_await send(response.body, reply_time);
    }

    Task<> begin_stream(int status, Headers headers, std::optional<std::int64_t> length) override {
        count_as_stream();
        if (length) headers.emplace_back("Content-Length", std::to_string(*length));
        unsent_ = request_.method == "HEAD" || status == 204 || status == 304 ? 0 : length;
        if (in_chunks()) headers.emplace_back("Transfer-Encoding", "chunked");
        co_await send(format_head(status, headers), reply_time);
    }

    Task<> write(std::string_view bytes) override {
        if (bytes.empty()) co_return;
        if (unsent_) *unsent_ -= std::ssize(bytes);
        if (unsent_.value_or(0) < 0) throw Error(Code::internal, "a reply is longer than it said");
        if (!in_chunks()) co_return co_await send(bytes, stream_time);
        std::string chunk = fmt::format("{:x}\r\n", bytes.size());
        chunk.reserve(chunk.size() + bytes.size() + 2);
        co_await send(chunk.append(bytes).append("\r\n"), stream_time);
    }

    void set_trailer(const std::string& name, const std::string& value) override {
        trailer_ = fmt::format("{}: {}\r\n", name, printable(value, 2000));
    }

    std::pair<Fd, std::string> take_over() override {
        count_as_stream();
        status_ = 101;
        keep_alive_ = false;
        unsent_ = 0;
        return {socket_.release(), std::exchange(pending_, {})};
    }

private:
    bool chunked() const { return parser_->get().version() >= 11; }

    bool in_chunks() const { return streaming_ && !unsent_ && chunked(); }

    void count_as_stream() {
        streaming_ = true;
        ++server_.streams_;
        server_.request_ended_.notify_all();
    }

    Task<> invite_body() {
        if (std::exchange(invited_, true) || responded() || parser_->is_done() || !pending_.empty()) co_return;
        if (to_lower(request_.header("expect").value_or("")) == "100-continue")
            co_await socket_.send("HTTP/1.1 100 Continue\r\n\r\n", after(reply_time));
    }

    /// Leaves the header unfinished if the client goes away, or never begins.
    Task<> read_header(Deadline first_byte) {
        const auto place = server_.waiting_.insert(server_.waiting_.end(), &socket_);
        const ScopeExit leave([&] { server_.waiting_.erase(place); });
        if (pending_.empty() && !co_await socket_.wait_readable(first_byte)) co_return;
        parser_->header_limit(max_header);
        parser_->body_limit(std::numeric_limits<std::uint64_t>::max());
        const Deadline deadline = after(stall_time);
        while (!parse()) {
            if (!co_await fill(deadline, "header")) co_return;
        }
        const auto& message = parser_->get();
        request_ = {std::string(message.method_string()), std::string(message.target()), {}, over_tls_};
        if (server_.tls_ && !over_tls_ && !is_from_this_host(socket_.get()))
            throw Error(Code::invalid_request, "this port takes https from other hosts");
        for (const auto& field : message) {
            std::string& value = request_.headers[to_lower(field.name_string())];
            value.append(value.empty() ? "" : field.name() == beast::field::cookie ? "; " : ", ").append(field.value());
        }
        if (to_lower(request_.header("transfer-encoding").value_or("chunked")) != "chunked" ||
            (request_.header("transfer-encoding") && request_.header("content-length"))) {
            throw Error(Code::invalid_request,
                        "the body must have either Content-Length or Transfer-Encoding: chunked");
        }
        well_formed_ = true;
    }

    /// False if it needs more bytes.
    bool parse() {
        if (pending_.empty()) return false;
        boost::system::error_code error;
        pending_.erase(0, parser_->put(boost::asio::buffer(pending_), error));
        if (error == beast::error::need_more) return false;
        if (error == beast::error::header_limit) {
            throw Error(Code::headers_too_large, fmt::format("the header is larger than {} bytes", max_header));
        }
        if (error) throw Error(Code::invalid_request, "malformed HTTP: " + error.message());
        return true;
    }

    /// False at the end of the stream.
    Task<bool> fill(Deadline deadline, std::string part) {
        // One buffer serves every connection, since no task suspends between filling it and emptying it.
        static std::string buffer(64 * kib, '\0');
        try {
            const std::size_t count = co_await socket_.read(buffer, deadline);
            pending_.append(buffer.data(), count);
            co_return count != 0;
        } catch (const Error&) {
            throw Error(Code::request_timeout, "the request's " + part + " did not arrive in time");
        }
    }

    Task<> answer() {
        ++server_.requests_;
        const ScopeExit ended([this] {
            --server_.requests_;
            if (streaming_) --server_.streams_;
            well_formed_ = false;
            server_.request_ended_.notify_all();
        });
        co_await server_.handler_.handle(*this);
        if (unsent_.value_or(0) != 0) throw Error(Code::internal, "a reply is shorter than it said");
        if (in_chunks()) co_await send("0\r\n" + trailer_ + "\r\n", stream_time);
    }

    std::string format_head(int status, const Headers& headers) {
        status_ = status;
        // What is left of a body that was not read would be taken for the next request.
        keep_alive_ = well_formed_ && parser_->is_done() && parser_->keep_alive() && !server_.stopping_ &&
                      (!streaming_ || unsent_ || chunked());
        std::string head = fmt::format("HTTP/1.1 {} {}\r\n", status,
                                       std::string_view(beast::obsolete_reason(beast::int_to_status(status))));
        for (const auto& [name, value] : headers) head += fmt::format("{}: {}\r\n", name, printable(value, max_header));
        if (!keep_alive_) head += "Connection: close\r\n";
        if (keep_alive_ && !chunked()) head += "Connection: keep-alive\r\n";
        return head + "\r\n";
    }

    Task<> send(std::string_view bytes, Clock::duration patience) {
        constexpr std::size_t piece = 256 * kib;
        for (; !bytes.empty(); bytes.remove_prefix(std::min(bytes.size(), piece))) {
            co_await socket_.send(bytes.substr(0, piece), after(patience));
        }
    }

    /// Closing with unread input would reset the connection, and the client might never see the reply.
    Task<> linger() {
        ::shutdown(socket_.get(), SHUT_WR);
        for (const Deadline deadline = after(5s); Clock::now() < deadline && co_await fill(deadline, "end");)
            pending_.clear();
    }

    Server& server_;
    AsyncFd socket_;
    bool over_tls_;
    std::string pending_;
    std::unique_ptr<beast::request_parser<GrowingBody>> parser_;
    Request request_;
    bool well_formed_ = false;
    int status_ = 0;
    bool streaming_ = false;
    bool keep_alive_ = false;
    bool invited_ = false;
    std::optional<std::int64_t> unsent_;
    std::string trailer_;
};

Server::Server(const Executor& executor, Fd listener, Handler& handler, std::optional<Tls> tls)
    : executor_(executor),
      listener_(executor, std::move(listener)),
      handler_(handler),
      tls_(std::move(tls)),
      connections_(executor),
      max_connections_(connection_limit(tls_.has_value())) {}

Task<> Server::run() {
    while (co_await listener_.wait_readable(never)) {
        Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        const bool exhausted = !socket && (errno == EMFILE || errno == ENFILE);
        if (socket && make_room()) {
            tune(socket);
            connections_.spawn("connection", serve(std::move(socket)));
        }
        // Lets other tasks run during a flood, and gives descriptors time to come back if there are none.
        co_await sleep_for(exhausted ? 50ms : 0ms);
    }
}

/// At the limit, a client that says nothing gives way to a new one.
bool Server::make_room() {
    if (connections_.size() < max_connections_) return true;
    // One that has given way may take a moment to go.
    if (connections_.size() > max_connections_ + (max_connections_ / 4)) return false;
    const auto oldest = std::ranges::find_if(waiting_, [](const AsyncFd* socket) { return socket->get() >= 0; });
    if (oldest == waiting_.end()) return false;
    (*oldest)->close();
    return true;
}

Task<> Server::serve(Fd socket) {
    constexpr char tls_handshake = 0x16;
    char first = 0;
    if (tls_) {
        AsyncFd client(executor_, std::move(socket));
        const auto place = waiting_.insert(waiting_.end(), &client);
        const ScopeExit leave([&] { waiting_.erase(place); });
        if (!co_await client.wait_readable(after(stall_time)) || ::recv(client.get(), &first, 1, MSG_PEEK) != 1)
            co_return;
        socket = client.release();
    }
    if (!tls_ || first != tls_handshake) co_return co_await converse(std::move(socket), false);
    std::array<int, 2> ends{};
    check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    co_await tls_->relay(std::move(socket), Fd(ends[0]), converse(Fd(ends[1]), true));
}

Task<> Server::converse(Fd socket, bool over_tls) {
    Connection connection(*this, std::move(socket), over_tls);
    // An error here is a client that went away or stalled, which is no news.
    co_await attempt(connection.run());
}

void Server::stop_accepting() {
    stopping_ = true;
    listener_.close();
    for (AsyncFd* socket : waiting_) socket->close();
}

Task<bool> Server::drain(bool streams_too, Deadline deadline) {
    co_return co_await request_ended_.wait_until([&] { return requests_ == (streams_too ? 0 : streams_); }, deadline);
}

}  // namespace berth::http
