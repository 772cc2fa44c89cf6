// Health, and the API's descriptions of itself.
#include "api/core/call.hpp"
#include "api/core/openapi.hpp"

namespace berth::api {
namespace {

constexpr const char* plain_text = "text/plain; charset=utf-8";

Task<> health(Call& call) { co_await call.reply_text(200, plain_text, "ok"); }

Task<> readiness(Call& call) {
    const std::optional<std::string> why = call.control().unready();
    co_await call.reply_text(why ? 503 : 200, plain_text, why.value_or("ok"));
}

Task<> llms(Call& call) { co_await call.reply_text(200, plain_text, llms_text(call.services().routes)); }

Task<> list_routes(Call& call) {
    json::array all;
    for (const Route& route : call.services().routes)
        all.push_back(json::object{{"method", route.method},
                                   {"path", prefixes_of(route.surface)[0] + route.path},
                                   {"surface", is_e2b(route.surface) ? "e2b" : "native"},
                                   {"role", to_json(route.least_role().transform(role_word))}});
    return call.reply(std::move(all));
}

std::function<Task<>(Call&)> document(bool (*include)(const Route&)) {
    return [include](Call& call) { return call.reply(openapi_document(call.services().routes, include)); };
}

}  // namespace

void add_meta_routes(Routes& routes) {
    using enum Surface;
    const auto all = document([](const Route&) { return true; });
    const auto stable = document([](const Route& route) { return (route.traits & trait::stable) != 0; });
    const auto admin_only = document([](const Route& route) { return route.surface == admin; });
    const std::string json_type = "application/json";
    routes.insert(
        routes.end(),
        {
            {open, "GET", "/healthz", "getHealth", "Whether the server answers", 0, "", 200, "text/plain", health},
            {open, "GET", "/readyz", "getReadiness", "Whether sandboxes can start; else 503 and the reason", 0, "", 200,
             "text/plain", readiness},
            {open, "GET", "/llms.txt", "getLlmsText", "The routes, as plain text", 0, "", 200, "text/plain", llms},
            {management, "GET", "/routes", "listRoutes", "List every route, E2B's too, with the role that it needs", 0,
             "", 200, "Route[]", list_routes},
            {open, "GET", "/openapi.json", "getOpenApi", "Every route", 0, "", 200, json_type, all},
            {keyed, "GET", "/openapi-full.json", "getFullOpenApi", "The same as /openapi.json", 0, "", 200, json_type,
             all},
            {open, "GET", "/openapi-m1.json", "getStableOpenApi", "SPACE's 14 stable operations", 0, "", 200, json_type,
             stable},
            {open, "GET", "/admin/api/openapi.json", "getAdminOpenApi", "The admin routes", 0, "", 200, json_type,
             admin_only},
        });
}

}  // namespace berth::api
