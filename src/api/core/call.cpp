#include "api/core/call.hpp"

#include <algorithm>

#include "base/crypto/crypto.hpp"

namespace berth::api {
namespace {

constexpr std::size_t max_keyless_body = 4 * kib;
constexpr std::size_t max_body = 2 * mib;
constexpr std::size_t max_large_body = 24 * mib;
constexpr std::size_t max_command_values = 250'000;
constexpr std::size_t max_total_body_bytes = 64 * mib;
constexpr auto comment_interval = 15s;
constexpr std::int64_t max_wait_seconds = 3600;

/// The same text for the same value, whatever the order of its keys.
void append_canonical(std::string& out, const json::value& value) {
    if (const json::object* members = value.if_object()) {
        std::map<std::string_view, const json::value*> sorted;
        for (const auto& member : *members) sorted[member.key()] = &member.value();
        out += '{';
        for (const auto& [key, member] : sorted) append_canonical(out.append(to_text(json::string(key))), *member);
        out += '}';
    } else if (const json::array* items = value.if_array()) {
        out += '[';
        for (const json::value& item : *items) append_canonical(out, item);
        out += ']';
    } else {
        out += to_text(value) + ',';
    }
}

}  // namespace

http::Headers reply_headers(const std::string& request_id, const std::string& media_type) {
    http::Headers headers{{"x-request-id", request_id}, {"X-Content-Type-Options", "nosniff"}};
    if (!media_type.empty()) headers.emplace_back("Content-Type", media_type);
    return headers;
}

json::object data_plane_error(const Error& error) {
    const CodeInfo& info = describe(error.code());
    const bool not_ready = error.is(Reason::not_ready);
    json::object body{{"code", not_ready ? "not_ready" : info.name},
                      {"message", printable(error.what(), 4000)},
                      {"retryable", info.retryable || error.is(Reason::session_already_attached)}};
    json::object details;
    for (const auto& [key, value] : error.details()) details[key] = printable(value);
    if (!details.empty()) body["details"] = std::move(details);
    return body;
}

http::Event typed_event(const char* type, json::object fields, std::optional<std::int64_t> id) {
    json::object body{{"type", type}};
    body.insert(fields.begin(), fields.end());
    return {type, id, to_text(body)};
}

std::optional<std::string> bearer_of(const http::Request& request) {
    const std::string value = request.header("authorization").value_or("");
    if (!to_lower(value).starts_with("bearer ")) return std::nullopt;
    return std::string(trim(std::string_view(value).substr(7)));
}

Task<> Call::prepare() {
    if (const std::optional<Role> least = route_.least_role()) co_await authenticate(*least);
    if ((route_.traits & trait::lenient) != 0) co_return;

    // Whatever is wrong must be refused before the request has had any effect.
    route_.refuse_unknown(target_.query);
    if ((route_.traits & trait::waits) != 0) wait_until();
    if ((route_.traits & trait::needs_room) != 0) patience();
    if (route_.request.contains('/')) co_return;
    co_await read_json();
    if (route_.has_schema()) {
        body().refuse_unknown();
    } else {
        body().allow_only(route_.fields);
    }
}

Field Call::body() const {
    const Field whole(&body_, "");
    return route_.has_schema() ? whole.as(route_.request_name()) : whole;
}

Task<> Call::authenticate(Role least) {
    const bool for_e2b = route_.surface == Surface::e2b;
    const auto key = for_e2b && header("x-api-key") ? header("x-api-key") : bearer_of(exchange_.request());
    if (!key)
        throw Error(Code::unauthorized,
                    for_e2b ? "send an API key as `X-API-Key: KEY`" : "send an API key as `Authorization: Bearer KEY`");
    caller_ = co_await control().tenants().authenticate(*key, for_e2b ? Dialect::e2b : Dialect::native);
    caller_.cause = Cause::of(request_id_, header("traceparent").value_or(""));
    caller_.require_role(least);
}

Task<> Call::read_json() {
    const std::size_t most = (route_.traits & (trait::large | trait::runs_command)) != 0 ? max_large_body : max_body;
    const std::string text = co_await exchange_.read_body(route_.least_role() ? most : max_keyless_body);
    if (route_.request.empty()) {
        // Clients have several ways to say nothing.
        if (!trim(text).empty() && trim(text) != "null") take_json(text);
        co_return;
    }
    if (route_.request.starts_with('?') && text.empty()) co_return;
    const std::string type = to_lower(trim(split(header("content-type").value_or(""), ';')[0]));
    if (type != "application/json" && !(type.starts_with("application/") && type.ends_with("+json"))) {
        throw Error(Code::unsupported_media_type, "send a JSON body with `Content-Type: application/json`");
    }
    take_json(text);
}

Task<> Call::confirm_key() {
    if (Clock::now() < confirm_at_) co_return;
    confirm_at_ = after(5s);
    co_await control().tenants().authenticate(bearer_of(exchange_.request()).value_or(""), Dialect::native, false);
}

ScopeExit Call::count_body(std::size_t size) {
    if (size > 16 * kib && services_.body_bytes > max_total_body_bytes)
        throw Error(Code::rate_limited, "the server holds too many large requests");
    services_.body_bytes += size;
    return ScopeExit([&total = services_.body_bytes, size] { total -= size; });
}

void Call::take_json(std::string_view text) {
    // What is parsed from it lives as long as the call, which may be as long as a command.
    counted_.run();
    counted_ = count_body(text.size());
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
    const bool has_arguments = (route_.traits & trait::runs_command) != 0;
    body_ = has_arguments ? parse_untrusted_json(text, max_command_values) : parse_untrusted_json(text);
    if (!body_.is_object()) throw Error(Code::wrong_shape, "the body must be a JSON object");
}

SandboxId Call::sandbox() const {
    const std::string& text = parameter("sandbox_id");
    if (const std::optional<SandboxId> id = sandbox_id_in(text)) return *id;
    if (is_e2b(route_.surface)) throw Error(Code::not_found, "there is no sandbox " + quote(text));
    return SandboxId::parse(text);
}

std::string Call::scope() const {
    return canonical_scope(body()["scope"].as("Scope").optional_text().value_or(caller_.scope), "scope");
}

std::optional<std::string> Call::query(const std::string& name) const {
    if (target_.query.count(name) > 1) throw invalid_field(name, "is given more than once");
    const auto found = target_.query.find(name);
    return found == target_.query.end() ? std::nullopt : std::optional(found->second);
}

std::string Call::query_choice(const std::string& name, const std::vector<std::string>& choices) const {
    std::string value = query(name).value_or(choices.front());
    if (std::ranges::count(choices, value) == 0) throw invalid_field(name, "must be one of " + join(choices, ", "));
    return value;
}

bool Call::query_flag(const std::string& name, bool fallback) const {
    const std::string value = query(name).value_or(fallback ? "true" : "false");
    if (value != "true" && value != "false") throw invalid_field(name, "must be true or false");
    return value == "true";
}

store::Idempotency Call::idempotency() const {
    const std::optional<std::string> key = header("idempotency-key");
    if (!key) return {};
    if (key->empty() || key->size() > 1024 ||
        !std::ranges::all_of(*key, [](char c) { return c == '\t' || (c >= ' ' && c <= '~'); })) {
        throw Error(Code::invalid_request, "Idempotency-Key must be 1 to 1024 printable ASCII characters");
    }
    std::string request = to_lower(encode(parameters_));
    append_canonical(request, body_);
    // One scope must not be told what another was.
    const std::string scope = caller_.scope == "/" ? "" : caller_.scope + " ";
    return {sha256_hex(scope + route_.method + " " + route_.path + " " + *key), sha256_hex(request)};
}

std::optional<Deadline> Call::wait_until() const {
    for (const std::string& preference : split(to_lower(header("prefer").value_or("")), ',')) {
        const std::vector<std::string> parts = split(split(preference, ';')[0], '=');
        if (trim(parts[0]) != "wait") continue;
        const std::int64_t seconds = parts.size() == 2 ? parse_integer(trim(parts[1])).value_or(-1) : -1;
        if (seconds < 0)
            throw Error(Code::invalid_request, "Prefer: wait needs a whole number of seconds, as in wait=30");
        return after(std::chrono::seconds(std::min(seconds, max_wait_seconds)));
    }
    return std::nullopt;
}

control::Patience Call::patience() {
    const auto check = [this] { return require_wanted(); };
    if (is_e2b(route_.surface)) return {services_.e2b_queue_timeout, check};
    const std::optional<std::string> text = query("queue_timeout");
    if (!text) return {};
    const std::optional<Millis> timeout = parse_duration(*text);
    if (!timeout || *timeout > 24h) throw invalid_field("queue_timeout", "must be a duration such as 90s, up to 24h");
    return {*timeout, check};
}

Task<> Call::require_wanted() {
    if (client_gone()) throw Error(Code::invalid_request, "the client closed its side of the connection");
    if (!is_e2b(route_.surface)) co_await confirm_key();
}

bool Call::accepts_events() const { return to_lower(header("accept").value_or("")).contains("text/event-stream"); }

std::int64_t Call::last_event_id() const {
    const std::int64_t id = parse_integer(header("last-event-id").value_or("0")).value_or(-1);
    if (id < 0) throw Error(Code::invalid_request, "Last-Event-ID must be an integer from 0 to 2^63-1");
    return id;
}

std::int64_t Call::page_limit() const {
    const std::int64_t limit = parse_integer(query("limit").value_or("0")).value_or(-1);
    if (limit < 0) throw invalid_field("limit", "must be a whole number");
    return limit == 0 ? 100 : std::min<std::int64_t>(limit, 1000);
}

std::string Call::cursor_for(std::string_view position) const {
    // A checksum, not a signature: a forged cursor reaches only rows that its caller could list anyway.
    const std::string sum = sha256(caller_.org + route_.path + to_lower(encode(parameters_)) + std::string(position));
    return "pc1_" + to_base64url(position) + "." + to_base64url(sum.substr(0, 12));
}

std::optional<std::string> Call::page_position(const std::string& parameter) const {
    const std::optional<std::string> cursor = query(parameter);
    if (!cursor) return std::nullopt;
    std::optional<std::string> position;
    if (cursor->size() <= 4096 && cursor->starts_with("pc1_"))
        position = from_base64url(split(cursor->substr(4), '.')[0]);
    if (!position || cursor_for(*position) != *cursor)
        throw invalid_field(parameter, "is not one that this list gave out");
    return position;
}

store::PageRequest Call::page(const std::string& parameter) const {
    store::PageRequest request{page_limit()};
    const std::optional<std::string> position = page_position(parameter);
    try {
        if (position) request.after = decode<store::Position>(*position);
    } catch (const Error&) {
        throw invalid_field(parameter, "is not one that this list gave out");
    }
    return request;
}

Task<> Call::reply_page(json::array items, std::optional<std::string> next_position) {
    json::object page{{"data", std::move(items)}, {"next_cursor", nullptr}};
    if (next_position) page["next_cursor"] = cursor_for(*next_position);
    co_await reply(std::move(page));
}

Task<> Call::reply(json::value body) {
    const bool empty = route_.status == 204;
    co_await reply_text(route_.status, empty ? "" : "application/json",
                        empty ? "" : to_text(std::exchange(body, nullptr)));
}

Task<> Call::reply_text(int status, std::string media_type, std::string body) {
    std::ranges::move(reply_headers(request_id_, media_type), std::back_inserter(headers_));
    co_await exchange_.respond({status, std::move(headers_), std::move(body)});
}

Task<> Call::begin_body(int status, const std::string& media_type, std::optional<std::int64_t> length) {
    // It may be a guest's file, which a signed URL opens in the console's origin.
    add_header("Content-Security-Policy", "sandbox");
    std::ranges::move(reply_headers(request_id_, media_type), std::back_inserter(headers_));
    co_await exchange_.begin_stream(status, std::move(headers_), length);
}

Task<std::string> Call::read_some() {
    std::optional<std::string> part = co_await exchange_.read_some(after(60s));
    if (!part) throw Error(Code::request_timeout, "the request's body did not arrive in time");
    co_return std::move(*part);
}

Task<> Call::begin_events() {
    headers_.insert(headers_.end(), {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}});
    comment_at_ = after(comment_interval);
    co_await begin_body(route_.status, "text/event-stream", std::nullopt);
}

Task<> Call::send_event(http::Event event) {
    std::string text;
    http::append_event(text, event);
    co_await exchange_.write(text);
}

Task<bool> Call::keep_alive() {
    if (client_gone()) co_return false;
    if (Clock::now() >= comment_at_) {
        comment_at_ = after(comment_interval);
        co_await exchange_.write(": keep-alive\n\n");
    }
    co_return true;
}

}  // namespace berth::api
