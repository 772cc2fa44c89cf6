// One row of the route table, which feeds both the router and the OpenAPI documents.
#pragma once

#include "base/async/async.hpp"
#include "model/tenant.hpp"

namespace berth::api {

class Call;

enum class Surface : std::uint8_t {
    management,  ///< Under /v1 and /api/v1, with an API key.
    data_plane,  ///< Under /v1, with a session's token, which the handler checks.
    admin,       ///< Under /admin/api/v1, with an API key.
    open,        ///< At the root and under /api, with no key.
    keyed,       ///< At the root and under /api, with an API key.

    // E2B's, at the root. But for the first, their handlers check a token.
    e2b,
    e2b_upload,
    e2b_volume,
    envd,      ///< In a sandbox, which the request's host name or headers name.
    envd_rpc,  ///< Likewise, by the Connect protocol.
};

/// E2B publishes their description.
constexpr bool is_e2b(Surface surface) { return surface >= Surface::e2b; }

/// What a route honours or offers, besides its body.
namespace trait {
constexpr unsigned stable = 1;  ///< One of SPACE's 14 stable operations.
constexpr unsigned idempotent = 2;
constexpr unsigned waits = 4;
constexpr unsigned needs_room = 4096;  ///< It takes `queue_timeout`.
constexpr unsigned paged = 8;
constexpr unsigned streams = 16;
constexpr unsigned large = 32;           ///< Its JSON may hold a file of 16 MiB.
constexpr unsigned runs_command = 2048;  ///< Its JSON may hold as many arguments as Linux takes.
/// Its query and body are for a guest or a browser to judge, so nothing in them is refused as unknown.
constexpr unsigned lenient = 1024;

// For a route that needs another role than `Route::least_role` would give it.
constexpr unsigned for_readers = 64;
constexpr unsigned for_members = 128;
constexpr unsigned for_admins = 256;
constexpr unsigned for_operators = 512;
}  // namespace trait

struct Route {
    Surface surface;
    std::string method;  ///< `*` stands for any, and for any path below too.
    std::string path;    ///< Segments are literal, `{name}`, or `{name}:verb`.
    std::string operation_id;
    std::string summary;
    unsigned traits;
    /// A name in schemas.json, a media type that the handler reads itself, or empty. `?` in front makes it optional.
    std::string request;
    int status;
    std::string response;  ///< A name in schemas.json, `NAME[]`, `NAME page`, a media type, or empty.
    std::function<Task<>(Call&)> handler;
    std::vector<std::string> query;   ///< Besides those of `trait::paged`. One that ends in a dot is a prefix.
    std::vector<std::string> fields;  ///< Of the body of one of E2B's routes, which have no schemas.

    Route with_query(std::vector<std::string> names) &&;
    Route with_fields(std::vector<std::string> names) &&;

    std::string request_name() const { return request.substr(request.starts_with('?') ? 1 : 0); }
    bool takes_json() const { return !request.empty() && !request.contains('/'); }
    bool has_schema() const { return takes_json() && !is_e2b(surface); }

    /// Throws for a query parameter that the route does not take.
    void refuse_unknown(const std::multimap<std::string, std::string>& parameters) const;

    /// Nothing if it takes no API key. Unless a trait says otherwise, the admin routes are for admins, a GET for any
    /// key, and the rest for members.
    std::optional<Role> least_role() const;
};

using Routes = std::vector<Route>;

/// The prefixes under which a surface is served, the usual one first.
std::vector<std::string> prefixes_of(Surface surface);

void add_sandbox_routes(Routes& routes);
void add_snapshot_routes(Routes& routes);
void add_command_routes(Routes& routes);
void add_session_routes(Routes& routes);
void add_file_routes(Routes& routes);
void add_transfer_routes(Routes& routes);
void add_port_routes(Routes& routes);
void add_volume_routes(Routes& routes);
void add_template_routes(Routes& routes);
void add_build_routes(Routes& routes);
void add_policy_routes(Routes& routes);
void add_secret_routes(Routes& routes);
void add_audit_routes(Routes& routes);
void add_tenant_routes(Routes& routes);
void add_hosted_routes(Routes& routes);
void add_node_routes(Routes& routes);
void add_admin_routes(Routes& routes);
void add_observation_routes(Routes& routes);
void add_console_routes(Routes& routes);
void add_meta_routes(Routes& routes);

}  // namespace berth::api
