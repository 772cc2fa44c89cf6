#include "api/e2b/envd/envd.hpp"

#include "api/native/format/requests.hpp"

namespace berth::api::e2b {
namespace {

constexpr std::size_t max_rpc_message = 16 * mib;
constexpr std::size_t envelope_size = 5;
constexpr char last_frame = 2;

std::optional<std::string> checked_user(std::string name) {
    if (name.size() > 256 || printable(name, 256) != name)
        throw Error(Code::unauthorized, "invalid username: " + quote(name));
    return name.empty() ? std::nullopt : std::optional(std::move(name));
}

std::optional<std::string> user_of(const Call& call) {
    const std::string credentials = call.header("authorization").value_or("");
    if (!to_lower(credentials).starts_with("basic ")) return user_in_query(call);
    const std::optional<std::string> pair = from_base64(trim(std::string_view(credentials).substr(6)));
    if (!pair) throw Error(Code::unauthorized, "the Basic credentials are not base64");
    return checked_user(split(*pair, ':')[0]);
}

void require_json(const Call& call, const std::string& media_type) {
    if (to_lower(trim(split(call.header("content-type").value_or(""), ';')[0])) != media_type)
        throw Error(Code::unsupported_media_type, "Berth has only the JSON codec: send " + media_type);
    for (const char* name : {"content-encoding", "connect-content-encoding"}) {
        if (call.header(name).value_or("identity") != "identity")
            throw Error(Code::unsupported_media_type, "Berth takes no compressed message");
    }
}

std::int64_t header_number(const Call& call, const std::string& name) {
    const std::int64_t number = parse_integer(call.header(name).value_or("0")).value_or(-1);
    if (number < 0 || number > 9'999'999'999) throw invalid_field(name, "must be a whole number of up to ten digits");
    return number;
}

Error for_client(const Error& error, const Guest& guest) {
    if (!error.is(Reason::unknown_user)) return error;
    return {Code::unauthorized,
            "invalid username: " + quote(guest.user.value_or(guest.sandbox.config.user.value_or("user")))};
}

/// Why a stream has lost its guest, if it has. Cutting the connection instead would leave some SDKs with only a
/// protocol error to report.
std::optional<std::string> loss_of(const std::optional<Sandbox>& sandbox, const Error& error) {
    // These are the words that the SDKs use once `/health` has told them, and that their callers look for.
    if (!sandbox || sandbox->displayed() == State::deleting)
        return "The sandbox was killed or reached its end of life while the request was in flight";
    if (!is_running(*sandbox)) return "The sandbox was paused or stopped while the request was in flight";
    if (error.is(Reason::sandbox_not_running)) return printable(error.what(), 4000);
    return std::nullopt;
}

Task<> check_and_serve(Call& call, GuestHandler handler) {
    const std::optional<Address> address = Address::of(call.exchange().request());
    if (!address) throw Error(Code::invalid_request, "name the sandbox in the header E2b-Sandbox-Id");
    Sandbox sandbox = co_await find_addressed(call.control(), address->sandbox);
    const auto holder = co_await access_token_holder(call.control(), call.exchange().request(), sandbox.id);
    if (!holder && !(sandbox.spec.ingress.public_agent && has_capability(call.control(), *address, sandbox)))
        throw Error(Code::unauthorized,
                    "X-Access-Token is missing or wrong, or has ended with the API key that was given it: connect "
                    "again to get a token");
    const Caller caller{sandbox.org, holder.value_or("")};
    co_await serve_guest(call, {std::move(sandbox), caller, user_of(call)}, std::move(handler));
}

Task<> serve_unary(Call& call, const Guest& guest, GuestHandler handler) {
    require_json(call, "application/json");
    call.take_json(co_await call.exchange().read_body(max_rpc_message));
    co_await handler(call, guest);
}

Task<> reply_with(Call& call, Task<json::object> answer) { co_await call.reply(co_await std::move(answer)); }

Task<> serve_stream(Call& call, const Guest& guest, Task<> (*handler)(Call&, const Guest&, RpcStream&),
                    bool takes_stream) {
    require_json(call, "application/connect+json");
    if (!takes_stream) {
        const std::string body = co_await call.exchange().read_body(max_rpc_message);
        if (body.size() < envelope_size || body[0] != 0 ||
            channel::read_big_endian(std::string_view(body).substr(1, 4)) != body.size() - envelope_size)
            throw Error(Code::invalid_request, "the body must be one message in an envelope");
        call.take_json(std::string_view(body).substr(envelope_size));
    }
    RpcStream stream(call, guest);
    co_await stream.end(co_await attempt(handler(call, guest, stream)));
}

}  // namespace

channel::FileCall Guest::file_call(const std::string& path) const {
    return {.path = checked_path(path.empty() ? "." : path, "path"), .user = user, .elevated = true, .detailed = true};
}

RpcStream::RpcStream(Call& call, const Guest& guest)
    : call_(call),
      guest_(guest),
      guard_(call.control().sessions(), {}, guest.caller.key_id),
      interval_(std::chrono::seconds(header_number(call, "keepalive-ping-interval"))) {
    if (interval_ == 0s) interval_ = 90s;
    // Ten digits of seconds would overflow the clock's nanoseconds.
    interval_ = std::min<Millis>(interval_, 24h);
    if (const std::int64_t millis = header_number(call, "connect-timeout-ms")) timeout = Millis(millis);
    // Older Python SDKs also give up after that long in silence, with an error of another type.
    if (timeout) interval_ = std::min<Millis>(interval_, std::max<Millis>(*timeout / 3, 50ms));
}

Task<> RpcStream::send_frame(char flags, std::string_view message) {
    if (!call_.exchange().responded()) co_await call_.begin_body(200, "application/connect+json", std::nullopt);
    std::string frame(1, flags);
    channel::append_big_endian(frame, message.size(), 4);
    last_sent_ = Clock::now();
    co_await call_.exchange().write(frame.append(message));
}

Task<> RpcStream::send(std::string message) {
    co_await confirm_key();
    co_await send_frame(0, message);
}

Task<bool> RpcStream::keep_alive(const char* message) {
    if (call_.client_gone()) co_return false;
    co_await confirm_key();
    if (timeout && Clock::now() - started_ >= *timeout) throw deadline_exceeded();
    // Nothing may come before a stream's first event.
    if (call_.exchange().responded() && Clock::now() - last_sent_ >= interval_) co_await send(message);
    co_return true;
}

Task<> RpcStream::end(std::optional<Error> error) {
    json::object trailer;
    if (error) {
        const std::optional<Sandbox> sandbox = co_await call_.control().sandboxes().find(guest_.sandbox.id);
        const std::optional<std::string> loss = loss_of(sandbox, *error);
        // Before the stream has begun, the SDKs expect a 502.
        if (loss && !call_.exchange().responded()) throw Error(*error);
        trailer["error"] =
            loss ? json::object{{"code", "unavailable"}, {"message", *loss}} : rpc_error(for_client(*error, guest_));
    }
    co_await send_frame(last_frame, to_text(trailer));
}

Task<bool> RpcInput::next(Millis patience) {
    for (Deadline deadline = after(patience);;) {
        counted_.run();
        counted_ = call_.count_body(pending_.size());
        if (!pending_.empty()) deadline = std::min(deadline, after(2min));
        if (pending_.size() >= envelope_size) {
            const std::uint64_t size = channel::read_big_endian(std::string_view(pending_).substr(1, 4));
            if (pending_[0] != 0 || size > max_rpc_message)
                throw Error(Code::invalid_request, "a message must be uncompressed, and at most 16 MiB");
            if (pending_.size() >= envelope_size + size) {
                call_.take_json(std::string_view(pending_).substr(envelope_size, size));
                pending_ = pending_.substr(envelope_size + size);
                pending_.shrink_to_fit();
                co_return true;
            }
        }
        const std::optional<std::string> part = co_await call_.exchange().read_some(deadline);
        if (!part) throw Error(Code::request_timeout, "the next message did not arrive in time");
        if (part->empty() && !pending_.empty()) throw Error(Code::invalid_request, "the last message is cut short");
        if (part->empty()) co_return false;
        pending_ += *part;
    }
}

Error deadline_exceeded() { return {Code::request_timeout, "context deadline exceeded"}; }

std::optional<std::string> user_in_query(const Call& call) { return checked_user(call.query("username").value_or("")); }

Task<> serve_guest(Call& call, Guest guest, GuestHandler handler) {
    const std::optional<Error> error = co_await attempt(handler(call, guest));
    if (!error) co_return;
    // Or else a sandbox that has gone would pass for a missing file or process.
    const std::string id = compact_id(guest.sandbox.id);
    co_await require_running(call.control(), id);
    if (error->is(Reason::sandbox_not_running)) throw sandbox_gone(id, true);
    throw for_client(*error, guest);
}

Handler guarded(GuestHandler handler) {
    return [handler = std::move(handler)](Call& call) { return check_and_serve(call, handler); };
}

Route unary(const std::string& method, Task<json::object> (*handler)(Call&, const Guest&)) {
    return unary(method, [handler](Call& call, const Guest& guest) { return reply_with(call, handler(call, guest)); });
}

Route unary(const std::string& method, const GuestHandler& handler) {
    const auto serve = [handler](Call& call, const Guest& guest) { return serve_unary(call, guest, handler); };
    return route("POST", "/" + method, 200, guarded(serve), Surface::envd_rpc);
}

Route streaming(const std::string& method, Task<> (*handler)(Call&, const Guest&, RpcStream&), bool takes_stream) {
    const auto serve = [handler, takes_stream](Call& call, const Guest& guest) {
        return serve_stream(call, guest, handler, takes_stream);
    };
    return route("POST", "/" + method, 200, guarded(serve), Surface::envd_rpc);
}

}  // namespace berth::api::e2b
