// Secrets: what is known of one besides its value, and who may use it.
#pragma once

#include "model/network/network_policy.hpp"
#include "model/tenant.hpp"

namespace berth {

/// At most `requests` in a window, which opens with the first of them.
struct RateLimit {
    std::int64_t requests = 0;
    Millis per{};
};
BERTH_RECORD(RateLimit, requests, per)

/// Encrypted, under the master key with this id.
struct Sealed {
    std::string key;
    std::string base64;
};
BERTH_RECORD(Sealed, key, base64)

namespace id_kinds {
struct Secret {
    static constexpr std::string_view prefix{}, noun = "secret";
};
}  // namespace id_kinds
using SecretId = Id<id_kinds::Secret>;

struct Secret {
    SecretId id;
    std::string org;
    std::string name;
    std::string scope = "/";
    std::string made_by;             ///< A key's id. A credential rule is trusted if that key wrote it, or an admin's.
    std::vector<Destination> hosts;  ///< Empty: where a trusted rule sends it, and never by a placeholder.
    std::vector<std::string> headers;  ///< In lower case. Empty: authentication headers, and a trusted rule's.
    std::optional<RateLimit> rate_limit;
    Environment metadata;
    std::int64_t version = 1;
    Sealed value;
    Timestamp created_at = 0;
    Timestamp updated_at = 0;

    Timestamp window_start = 0;
    std::int64_t window_uses = 0;

    bool may_go_to(std::string_view host, std::uint16_t port) const;

    /// Why it may not go there in `header`. Without a `binding`, the guest has asked for that by a placeholder.
    std::optional<std::string> objection(const std::string& host, std::uint16_t port, const std::string& header,
                                         const HeaderBinding* binding) const;

    /// Counts one request. If that would pass the limit, it counts nothing and returns the seconds to wait.
    std::optional<std::int64_t> count_use(Timestamp time);
};
BERTH_RECORD(Secret, id, org, name, scope, made_by, hosts, headers, rate_limit, metadata, version, value, created_at,
             updated_at, window_start, window_uses)

/// What a guest sees in place of a secret. It is worth nothing outside a sandbox that was given that secret, so it is
/// the same everywhere, and holds across forks and snapshots.
std::string placeholder_of(std::string_view secret_name);
constexpr std::string_view placeholder_prefix = "berth_secret_";

/// A gateway's request for the secrets of one HTTP request.
struct SecretUse {
    static constexpr const char* by_placeholder = "placeholder";  ///< The `rule` of an item that no rule asks for.

    struct Item {
        std::string secret;  ///< Its name or its id.
        std::string rule;
        std::vector<std::string> headers;  ///< In lower case.
        /// For each header that a credential rule sets. They come from the policy, and never from the gateway.
        std::map<std::string, HeaderBinding> bindings;
    };

    std::vector<Item> items;
    std::string host;
    std::uint16_t port = 0;
    std::string method;
    std::string path;

    /// Fills in each item's `bindings`.
    void match_rules(const NetworkPolicy& policy);
};
BERTH_RECORD(SecretUse::Item, secret, rule, headers)
BERTH_RECORD(SecretUse, items, host, port, method, path)

/// Either a value for each item, or the reason for giving none.
struct SecretValues {
    std::vector<std::string> values;
    std::string secret;  ///< The one that was refused.
    std::string refusal;
    std::optional<std::int64_t> retry_after;
};
BERTH_RECORD(SecretValues, values, secret, refusal, retry_after)

/// A value that a gateway keeps out of the responses of these hosts, which may have stored it.
struct GrantedSecret {
    std::string value;
    std::vector<std::string> hosts;  ///< Names and wildcards.
};
BERTH_RECORD(GrantedSecret, value, hosts)

}  // namespace berth
