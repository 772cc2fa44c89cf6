// The credential store, and the root CA whose key it guards too. A value goes in through the API, and comes out only to
// the gateway of a sandbox that was granted it: to redact, or to send in one request that has been checked, counted
// and recorded.
#pragma once

#include "base/crypto/certificates.hpp"
#include "control/core/context.hpp"
#include "network/options.hpp"
#include "store/queries/egress_queries.hpp"
#include "store/sql/keyring.hpp"

namespace berth::control {

/// Absent members stay as they are.
struct SecretChange {
    std::optional<std::string> value;
    std::optional<std::vector<Destination>> hosts;
    std::optional<std::vector<std::string>> headers;
    std::optional<Environment> metadata;
    bool sets_rate_limit = false;
    std::optional<RateLimit> rate_limit;
};

class Secrets {
public:
    /// The audit log keeps `audit_max_records` uses for each sandbox.
    Secrets(Context& context, std::int64_t audit_max_records)
        : context_(context), keyring_(context.database.keyring()), audit_max_records_(audit_max_records) {}

    /// Loads the keys and the root CA, or makes them.
    Task<> open(std::string default_org);

    Task<Secret> create(Caller caller, Secret secret, std::string value, store::Idempotency key);
    Task<Secret> change(Caller caller, SecretId id, SecretChange change, store::Idempotency key);
    Task<> remove(Caller caller, SecretId id);
    Task<Secret> get(Caller caller, SecretId id);
    Task<store::Page<Secret>> list(Caller caller, std::optional<std::string> name, store::PageRequest page);

    /// Encrypts everything under a new master key, and destroys the old ones. Returns its id.
    Task<std::string> rotate_key(Caller caller);

    Task<SecretValues> use(network::ControlServices::Subject subject, SecretUse use, bool flood);

    /// For a gateway to redact.
    Task<std::vector<GrantedSecret>> granted(EffectivePolicy effective);

    /// For a token that has to be given out again, and so cannot be stored as a hash. It never changes.
    std::string token_for(std::string_view purpose) const;

    const std::string& root_certificate() const { return root_pem_; }
    std::string sign_intermediate(const std::string& public_key, Timestamp expires_at) const;

private:
    store::Idempotency blinded(store::Idempotency key) const;

    Context& context_;
    store::Keyring& keyring_;
    std::int64_t audit_max_records_;
    Semaphore rotating_{1};
    openssl::Issuer root_;
    std::string root_pem_;
    std::string token_key_;
};

}  // namespace berth::control
