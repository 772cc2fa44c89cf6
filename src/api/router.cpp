#include "api/router.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace berth::api {
namespace {

using Parameters = std::map<std::string, std::string>;

std::string request_id_of(const http::Request& request) {
    for (const char* name : {"x-request-id", "x-correlation-id"}) {
        std::string id = request.header(name).value_or("");
        if (!id.empty() && id.size() <= 128 &&
            to_lower(id).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._:-") == std::string::npos) {
            return id;
        }
    }
    return "req_" + new_uuid();
}

http::Response error_response(const Error& error, const std::string& request_id, bool data_plane) {
    const CodeInfo& info = describe(error.code());
    http::Response response{info.http_status, reply_headers(request_id, "application/json")};
    if (info.retryable && error.code() != Code::internal) response.headers.emplace_back("Retry-After", "2");
    if (error.code() == Code::unauthorized) response.headers.emplace_back("WWW-Authenticate", "Bearer");
    if (error.code() == Code::method_not_allowed) response.headers.emplace_back("Allow", error.detail("allow"));
    if (data_plane) {
        response.body = to_text(json::object{{"error", data_plane_error(error)}});
        return response;
    }
    json::array details;
    for (const auto& [key, value] : error.details())
        details.push_back(json::object{{"key", key}, {"value", printable(value)}});
    response.body = to_text(json::object{{"code", info.name},
                                         {"message", printable(error.what(), 4000)},
                                         {"request_id", request_id},
                                         {"retryable", info.retryable},
                                         {"details", std::move(details)}});
    return response;
}

/// `other_verb` is set if the path matches but for the verb after a colon.
std::optional<Parameters> match(const std::vector<std::string>& pattern, const std::vector<std::string>& segments,
                                bool& other_verb) {
    if (pattern.size() != segments.size()) return std::nullopt;
    Parameters parameters;
    for (std::size_t i = 0; i < pattern.size(); ++i) {
        const std::string& segment = segments[i];
        if (!pattern[i].starts_with('{')) {
            if (pattern[i] != segment) return std::nullopt;
            continue;
        }
        const std::size_t close = pattern[i].find('}');
        const std::size_t colon = std::min(segment.find(':'), segment.size());
        if (pattern[i].substr(close + 1) != segment.substr(colon)) {
            other_verb = other_verb || (colon < segment.size() && i + 1 == pattern.size());
            return std::nullopt;
        }
        parameters[pattern[i].substr(1, close - 1)] = segment.substr(0, colon);
    }
    return parameters;
}

}  // namespace

std::vector<std::string> prefixes_of(Surface surface) {
    if (surface == Surface::admin) return {"/admin/api/v1"};
    if (surface == Surface::open || surface == Surface::keyed) return {"", "/api"};
    return {"/v1", "/api/v1"};
}

Router::Router(control::ControlPlane& control, std::function<void()> shut_down)
    : services_{control, routes_, std::move(shut_down)} {
    for (const auto add : {add_sandbox_routes, add_command_routes, add_snapshot_routes, add_policy_routes,
                           add_secret_routes, add_audit_routes, add_admin_routes, add_meta_routes})
        add(routes_);
    for (const Route& route : routes_) {
        for (const std::string& prefix : prefixes_of(route.surface))
            patterns_.push_back({&route, split((prefix + route.path).substr(1), '/')});
    }
}

http::Response Router::refuse(const Error& error) const { return error_response(error, "req_" + new_uuid(), false); }

Task<> Router::handle(http::Exchange& exchange) {
    const std::string request_id = request_id_of(exchange.request());
    bool data_plane = exchange.request().target.starts_with("/v1/sessions/");
    const std::optional<Error> error = co_await attempt(dispatch(exchange, request_id, data_plane));
    if (!error) co_return;
    if (exchange.responded()) throw Error(*error);
    if (error->code() == Code::internal) log::error(request_id + ": " + error->what());
    co_await exchange.respond(error_response(*error, request_id, data_plane));
}

Task<> Router::dispatch(http::Exchange& exchange, const std::string& request_id, bool& data_plane) {
    const http::Request& request = exchange.request();
    http::Target target = http::Target::parse(request.target);
    std::vector<std::string> allowed;
    bool other_verb = false;
    for (const auto& [route, segments] : patterns_) {
        std::optional<Parameters> parameters = match(segments, target.segments, other_verb);
        if (!parameters) continue;
        data_plane = route->surface == Surface::data_plane;
        const bool head = request.method == "HEAD" && route->method == "GET" && (route->traits & trait::streams) == 0;
        if (route->method != request.method && !head) {
            allowed.push_back(route->method);
            continue;
        }
        Call call(services_, exchange, *route, std::move(target), std::move(*parameters), request_id);
        co_await call.prepare();
        co_return co_await route->handler(call);
    }
    if (!allowed.empty()) {
        throw Error(Code::method_not_allowed,
                    "this path takes " + join(allowed, " or ") + ", not " + quote(request.method),
                    {{"allow", join(allowed, ", ")}});
    }
    if (other_verb)
        throw Error(Code::invalid_request, "unknown verb in " + quote(target.segments.back()) + "; see /openapi.json");
    throw Error(Code::not_found,
                "there is no route " + quote("/" + join(target.segments, "/")) + "; see /openapi.json");
}

}  // namespace berth::api
