// The operator's part in network policy, the audit log, and what workers ask of the control plane for their gateways.
#pragma once

#include "control/operations.hpp"
#include "control/secrets.hpp"
#include "model/egress_rules.hpp"

namespace berth::control {

class Egress final : public network::ControlServices {
public:
    Egress(Context& context, Secrets& secrets, Operations& operations)
        : context_(context), secrets_(secrets), operations_(operations) {}

    void start();

    std::string root_certificate() const override { return secrets_.root_certificate(); }
    Task<std::string> sign_intermediate(std::string public_key, Timestamp expires_at) override;
    Task<SecretValues> use_secrets(Subject subject, SecretUse use, bool flood) override;
    Task<std::vector<GrantedSecret>> granted_secrets(Grant grant) override {
        return secrets_.granted(std::move(grant));
    }
    Task<> record(Subject subject, std::vector<AuditRecord> records) override;

    Task<Grant> grant(Caller caller, SandboxId id);

    /// The grant that a new sandbox with this spec would get.
    Task<Grant> preview(Caller caller, SandboxSpec spec, NetworkPatch network);
    Decision decide(Grant grant, const Flow& flow) const;

    Task<std::vector<EgressProfile>> profiles(Caller caller);

    /// Without `profile` it is deleted. Returns once every sandbox that uses it has the change.
    Task<> set_profile(Caller caller, std::string name, std::optional<EgressProfile> profile);

    Task<std::vector<AuditRecord>> audit(Caller caller, store::AuditFilter filter);

private:
    Task<> keep_tidy();

    Context& context_;
    Secrets& secrets_;
    Operations& operations_;
};

}  // namespace berth::control
