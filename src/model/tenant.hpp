// Organizations, their API keys, and what those may use.
#pragma once

#include "base/record.hpp"
#include "model/shape.hpp"

namespace berth {

/// Each may do all that the one before it may.
BERTH_ENUM(Role, read_only, member, admin, host_operator)

/// The word that the API uses: `operator` for `host_operator`.
std::string role_word(Role role);
std::optional<Role> role_of_word(std::string_view word);

/// What ties work to the request that asked for it, in logs and traces.
struct Cause {
    std::string request_id;
    std::string trace_id;  ///< With `span_id`, from the request's `traceparent`.
    std::string span_id;

    /// A header that is not valid is ignored.
    static Cause of(std::string request_id, std::string_view traceparent);
};
BERTH_RECORD(Cause, request_id, trace_id, span_id)

/// Who makes a request. The control plane acts for an organization as `{org}`.
struct Caller {
    std::string org;
    std::string key_id;
    std::string scope = "/";
    Role role = Role::read_only;
    Cause cause;

    bool reaches(std::string_view owner, std::string_view place) const;

    // These throw `forbidden`.
    void require_scope(const std::string& place) const;
    void require_role(Role least) const;
};

/// `/`, `/team`, `/team/project` and so on, without a final slash. Throws `invalid_request`, naming `field`.
std::string canonical_scope(std::string_view text, const std::string& field);

/// Whether `inner` is `outer` or lies below it.
bool within_scope(std::string_view inner, std::string_view outer);

/// What counts towards a quota. Sizes are those that were asked for, since a guest may fill them at any time.
struct Charge {
    std::int64_t sandboxes = 0;
    std::int64_t vcpu = 0;
    std::int64_t memory_mib = 0;
    std::int64_t storage_mib = 0;

    /// Of a VM that is no sandbox.
    static Charge of_vm(const Shape& shape) {
        return {0, shape.vcpu, shape.memory_mib, shape.disk_mib + shape.memory_mib};
    }

    Charge plus(const Charge& other, std::int64_t times = 1) const;

    /// By how much each part exceeds that of `other`, if it does.
    Charge beyond(const Charge& other) const;
    bool operator==(const Charge&) const = default;
};
BERTH_RECORD(Charge, sandboxes, vcpu, memory_mib, storage_mib)

/// An absent member sets no limit.
struct Quota {
    std::optional<std::int64_t> sandboxes;
    std::optional<std::int64_t> vcpu;
    std::optional<std::int64_t> memory_mib;
    std::optional<std::int64_t> storage_mib;

    /// A `quota_exceeded`, or nothing. A part that does not grow passes, so a lowered quota never blocks the way back
    /// under it.
    std::optional<Error> objection(const Charge& used, const Charge& more) const;
    bool operator==(const Quota&) const = default;
};
BERTH_RECORD(Quota, sandboxes, vcpu, memory_mib, storage_mib)

struct Org {
    std::string id;
    std::string name;
    Quota quota;
    std::optional<std::int64_t> requests_per_second;
    std::vector<std::string> registries{"docker.io"};  ///< That the host may fetch images from for it. `*` is any.
    std::vector<std::string> secret_paths;             ///< In outside stores, that its secrets may refer to.
    Timestamp created_at = 0;
};
BERTH_RECORD(Org, id, name, quota, requests_per_second, registries, secret_paths, created_at)

constexpr const char* first_org_name = "default";

/// The id of the key in the data directory.
constexpr const char* first_key_id = "admin";

BERTH_ENUM(Dialect, native, e2b)

struct ApiKey {
    std::string id;
    std::string org;
    std::string name;
    std::string hint;  ///< The secret's last characters.
    Role role = Role::member;
    std::string scope = "/";
    std::vector<Dialect> dialects{Dialect::native, Dialect::e2b};
    std::optional<std::string> user_id;
    std::optional<std::int64_t> requests_per_second;
    std::optional<Timestamp> expires_at;
    std::optional<Timestamp> revoked_at;
    Timestamp created_at = 0;

    /// Throws `unauthorized` or `forbidden`.
    Caller caller(Dialect dialect, Timestamp time) const;
};
BERTH_RECORD(ApiKey, id, org, name, hint, role, scope, dialects, user_id, requests_per_second, expires_at, revoked_at,
             created_at)

}  // namespace berth
