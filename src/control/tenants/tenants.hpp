// Organizations and API keys: who a request is from, and how often it may come.
#pragma once

#include "control/core/context.hpp"
#include "model/network/audit.hpp"

namespace berth::control {

struct OrgStatus {
    Org org;
    Charge used;
};

struct IssuedKey {
    ApiKey key;
    std::string secret;
};

/// An `org` is an id or a name. Only an operator finds one that is not its own.
class Tenants {
public:
    explicit Tenants(Context& context) : context_(context) {}

    /// Makes `admin_key` the first key. Returns the first organization's id.
    Task<std::string> open(std::function<std::optional<std::string>(bool)> admin_key);

    /// Throws `unauthorized` or `forbidden`, and if `counted`, `rate_limited`.
    Task<Caller> authenticate(std::string secret, Dialect dialect, bool counted = true);

    Task<OrgStatus> create(Caller caller, Org org);
    Task<OrgStatus> get(Caller caller, std::string org);
    Task<std::vector<OrgStatus>> list(Caller caller);

    /// `change` runs within a transaction.
    Task<OrgStatus> update(Caller caller, std::string org, std::function<void(Org&)> change);
    Task<> remove(Caller caller, std::string org);

    Task<IssuedKey> issue_key(Caller caller, std::string org, ApiKey key);
    Task<ApiKey> own_key(Caller caller);
    Task<std::vector<ApiKey>> keys(Caller caller, std::string org);
    Task<> revoke_key(Caller caller, std::string org, std::string id);

private:
    struct Allowance {
        std::int64_t per_second;
        RateBudget budget;
        Timestamp used_at = 0;
    };

    void count_request(const std::string& id, std::optional<std::int64_t> per_second, const char* whose);

    Context& context_;
    std::map<std::string, Allowance> allowances_;  ///< By the id of a key or an organization.
    Timestamp swept_at_ = 0;
};

}  // namespace berth::control
