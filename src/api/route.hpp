// One row of the route table, which feeds both the router and the OpenAPI documents.
#pragma once

#include "base/async.hpp"

namespace berth::api {

class Call;

enum class Surface : std::uint8_t {
    management,  ///< Under /v1 and /api/v1, with an API key.
    data_plane,  ///< Under /v1, with a session's token, which the handler checks.
    admin,       ///< Under /admin/api/v1, with an API key.
    open,        ///< At the root and under /api, with no key.
    keyed,       ///< At the root and under /api, with an API key.
};

/// What a route honours or offers, besides its body.
namespace trait {
constexpr unsigned stable = 1;  ///< One of SPACE's 14 stable operations.
constexpr unsigned idempotent = 2;
constexpr unsigned waits = 4;
constexpr unsigned paged = 8;
constexpr unsigned streams = 16;
}  // namespace trait

struct Route {
    Surface surface;
    std::string method;
    std::string path;  ///< Segments are literal, `{name}`, or `{name}:verb`.
    std::string operation_id;
    std::string summary;
    unsigned traits;
    std::string request;  ///< A name in schemas.json, or empty. `?` in front makes the body optional.
    int status;
    std::string response;  ///< A name in schemas.json, `NAME[]`, `NAME page`, a media type, or empty.
    std::function<Task<>(Call&)> handler;
    std::vector<std::string> query;
};

using Routes = std::vector<Route>;

/// The prefixes under which a surface is served, the usual one first.
std::vector<std::string> prefixes_of(Surface surface);

void add_sandbox_routes(Routes& routes);
void add_snapshot_routes(Routes& routes);
void add_command_routes(Routes& routes);
void add_policy_routes(Routes& routes);
void add_secret_routes(Routes& routes);
void add_audit_routes(Routes& routes);
void add_admin_routes(Routes& routes);
void add_meta_routes(Routes& routes);

}  // namespace berth::api
