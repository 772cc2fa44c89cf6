#include "api/router.hpp"

#include <algorithm>

#include "api/core/port_proxy.hpp"
#include "api/e2b/format/errors.hpp"
#include "api/e2b/routes.hpp"
#include "api/e2b/traffic.hpp"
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

http::Response error_response(const Error& error, const std::string& request_id, Surface surface) {
    const CodeInfo& info = describe(error.code());
    http::Response response{info.http_status, reply_headers(request_id, "application/json")};
    if (info.retryable && error.code() != Code::internal) response.headers.emplace_back("Retry-After", "2");
    if (error.code() == Code::unauthorized) response.headers.emplace_back("WWW-Authenticate", "Bearer");
    if (error.code() == Code::method_not_allowed) response.headers.emplace_back("Allow", error.detail("allow"));
    if (error.code() == Code::range_not_satisfiable)
        response.headers.emplace_back("Content-Range", "bytes */" + error.detail("size"));
    if (is_e2b(surface)) return e2b::with_error(std::move(response), error, surface);
    if (surface == Surface::data_plane) {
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
                                bool has_verbs, bool& other_verb) {
    if (pattern.size() != segments.size()) return std::nullopt;
    Parameters parameters;
    for (std::size_t i = 0; i < pattern.size(); ++i) {
        const std::string& segment = segments[i];
        if (!pattern[i].starts_with('{')) {
            if (pattern[i] != segment) return std::nullopt;
            continue;
        }
        const std::size_t close = pattern[i].find('}');
        const std::size_t colon = has_verbs ? std::min(segment.find(':'), segment.size()) : segment.size();
        if (pattern[i].substr(close + 1) != segment.substr(colon)) {
            other_verb = other_verb || (colon < segment.size() && i + 1 == pattern.size());
            return std::nullopt;
        }
        parameters[pattern[i].substr(1, close - 1)] = segment.substr(0, colon);
    }
    return parameters;
}

}  // namespace

Router::Router(control::ControlPlane& control, std::string domain, bool serves_tls, Millis e2b_queue_timeout,
               std::function<void()> shut_down)
    : services_{control, routes_, std::move(domain), serves_tls, e2b_queue_timeout, std::move(shut_down)} {
    for (const auto add :
         {add_sandbox_routes, add_command_routes,  add_session_routes,     add_file_routes,     add_transfer_routes,
          add_port_routes,    add_snapshot_routes, add_volume_routes,      add_template_routes, add_build_routes,
          add_policy_routes,  add_secret_routes,   add_audit_routes,       add_tenant_routes,   add_node_routes,
          add_hosted_routes,  add_admin_routes,    add_observation_routes, add_console_routes,  add_meta_routes,
          e2b::add_routes})
        add(routes_);
    for (const Route& route : routes_) {
        for (const std::string& prefix : prefixes_of(route.surface))
            patterns_.push_back({&route, split((prefix + route.path).substr(1), '/')});
    }
}

http::Response Router::refuse(const Error& error) const {
    return error_response(error, "req_" + new_uuid(), Surface::open);
}

Task<> Router::handle(http::Exchange& exchange) {
    const std::string request_id = request_id_of(exchange.request());
    Found found{exchange.request().target.starts_with("/v1/sessions/") ? Surface::data_plane : Surface::open};
    const ScopeExit tell([&, start = Clock::now()] { report(exchange, request_id, found, start); });
    const std::optional<Error> error = co_await attempt(dispatch(exchange, request_id, found));
    if (!error) co_return;
    if (exchange.responded()) throw Error(*error);
    if (error->code() == Code::internal) log::error(error->what(), {{"request_id", request_id}});
    co_await exchange.respond(error_response(*error, request_id, found.surface));
}

/// It names the route and not the path, which a client chooses and which may hold a token.
void Router::report(const http::Exchange& exchange, const std::string& request_id, const Found& found,
                    Clock::time_point start) const {
    std::string route = found.is_for_port ? "port" : "none";
    if (found.route != nullptr) route = found.route->method + " " + prefixes_of(found.surface)[0] + found.route->path;
    services_.control.metrics().count_request(route, exchange.status());
    if (!log::wants_debug()) return;
    log::debug("request", {{"request_id", request_id},
                           {"route", route},
                           {"status", std::to_string(exchange.status())},
                           {"millis", std::to_string(static_cast<std::int64_t>(millis_since(start)))}});
}

Task<> Router::dispatch(http::Exchange& exchange, const std::string& request_id, Found& found) {
    Surface& surface = found.surface;
    const http::Request& request = exchange.request();
    if (const std::optional<PortHost> host = PortHost::parse(request.header("host").value_or(""), services_.domain)) {
        found = {Surface::data_plane, nullptr, true};
        co_return co_await serve_port_host(services_.control, exchange, *host);
    }
    const std::optional<e2b::Address> address = e2b::Address::of(request);
    if (address || request.header("x-api-key")) surface = Surface::e2b;
    found.is_for_port = address && address->port != e2b::envd_port;
    if (address && found.is_for_port) co_return co_await e2b::serve_port(services_.control, exchange, *address);
    // What follows `proxy` is the guest's to judge, and browsers send much that is no valid URL.
    http::Target target = http::Target::parse(request.target.substr(0, proxied_from(request.target)));
    std::vector<std::string> allowed;
    bool other_verb = false;
    for (const auto& [route, segments] : patterns_) {
        // Some SDKs send the headers that name a sandbox with management calls too.
        if (address && route->surface < (address->by_host ? Surface::envd : Surface::e2b)) continue;
        std::optional<Parameters> parameters = match(segments, target.segments, !is_e2b(route->surface), other_verb);
        if (!parameters) continue;
        surface = route->surface;
        const bool head = request.method == "HEAD" && route->method == "GET" && (route->traits & trait::streams) == 0;
        if (route->method != request.method && route->method != "*" && !head) {
            allowed.push_back(route->method);
            continue;
        }
        found.route = route;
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
