#include "api/call.hpp"

#include <algorithm>

#include "base/crypto.hpp"

namespace berth::api {
namespace {

constexpr std::size_t max_body = 2 * mib;
constexpr std::size_t max_total_body_bytes = 32 * mib;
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
    const bool not_ready = error.detail("reason") == "not_ready";
    json::object body{{"code", not_ready ? "not_ready" : info.name},
                      {"message", printable(error.what(), 4000)},
                      {"retryable", info.retryable}};
    json::object details;
    for (const auto& [key, value] : error.details()) details[key] = printable(value);
    if (!details.empty()) body["details"] = std::move(details);
    return body;
}

std::optional<std::string> Call::bearer() const {
    const std::string value = header("authorization").value_or("");
    if (!to_lower(value).starts_with("bearer ")) return std::nullopt;
    return std::string(trim(std::string_view(value).substr(7)));
}

Task<> Call::prepare() {
    if (route_.surface == Surface::open || route_.surface == Surface::data_plane) co_return;
    const std::optional<std::string> key = bearer();
    if (!key) throw Error(Code::unauthorized, "send an API key as `Authorization: Bearer KEY`");
    caller_ = co_await control().authenticate(*key);

    // A bad header must be refused before the request has had any effect.
    if ((route_.traits & trait::waits) != 0) wait_until();

    const std::string text = co_await exchange_.read_body(max_body);
    if (route_.request.empty() || (route_.request.starts_with('?') && text.empty())) co_return;
    const std::string type = to_lower(trim(split(header("content-type").value_or(""), ';')[0]));
    if (type != "application/json" && !(type.starts_with("application/") && type.ends_with("+json"))) {
        throw Error(Code::unsupported_media_type, "send a JSON body with `Content-Type: application/json`");
    }
    // What is parsed from it lives as long as the call, which may be as long as a command.
    if (text.size() > 16 * kib && services_.body_bytes > max_total_body_bytes) {
        throw Error(Code::rate_limited, "the server holds too many large requests");
    }
    services_.body_bytes += text.size();
    counted_ = ScopeExit([&total = services_.body_bytes, size = text.size()] { total -= size; });
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    body_ = parse_untrusted_json(
        std::string_view(text).substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0));
    if (!body_.is_object()) throw Error(Code::wrong_shape, "the body must be a JSON object");
}

std::optional<std::string> Call::query(const std::string& name) const {
    if (target_.query.count(name) > 1) throw invalid_field(name, "is given more than once");
    const auto found = target_.query.find(name);
    return found == target_.query.end() ? std::nullopt : std::optional(found->second);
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
    return {sha256_hex(route_.method + " " + route_.path + " " + *key), sha256_hex(request)};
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

std::optional<std::string> Call::page_position() const {
    const std::optional<std::string> cursor = query("cursor");
    if (!cursor) return std::nullopt;
    std::optional<std::string> position;
    if (cursor->size() <= 4096 && cursor->starts_with("pc1_"))
        position = from_base64url(split(cursor->substr(4), '.')[0]);
    if (!position || cursor_for(*position) != *cursor)
        throw invalid_field("cursor", "is not one that this list gave out");
    return position;
}

store::PageRequest Call::page() const {
    store::PageRequest request{page_limit()};
    const std::optional<std::string> position = page_position();
    try {
        if (position) request.after = decode<store::Position>(*position);
    } catch (const Error&) {
        throw invalid_field("cursor", "is not one that this list gave out");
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

Task<> Call::begin_events() {
    http::Headers headers = reply_headers(request_id_, "text/event-stream");
    headers.insert(headers.end(), {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}});
    comment_at_ = after(comment_interval);
    co_await exchange_.begin_stream(route_.status, std::move(headers));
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
