// The operator's part in network policy, and the audit log.
#pragma once

#include "control/lifecycle/operations.hpp"
#include "model/egress/egress_rules.hpp"
#include "model/egress/suggestion.hpp"
#include "store/queries/egress_queries.hpp"

namespace berth::control {

struct EgressOptions {
    Perimeter perimeter;
    Millis audit_retention{};
    std::int64_t audit_max_records = 0;  ///< For each sandbox and kind.
};

class Egress {
public:
    Egress(Context& context, Operations& operations, Metrics& metrics, EgressOptions options)
        : context_(context), operations_(operations), metrics_(metrics), options_(std::move(options)) {}

    void start();

    /// A gateway's records. It returns once they are durable.
    Task<> record(network::ControlServices::Subject subject, std::vector<AuditRecord> records);

    Task<EffectivePolicy> effective_policy(Caller caller, SandboxId id);

    /// The effective policy that a new sandbox with this spec would get.
    Task<EffectivePolicy> preview(Caller caller, SandboxSpec spec, NetworkPatch network);
    EgressRules rules_of(EffectivePolicy effective) const;

    /// What still blocks some of the traffic that `allow` names.
    std::vector<Decision> obstacles(EffectivePolicy effective, const Destination& allow) const;

    /// Without the host's addresses.
    const Perimeter& perimeter() const { return options_.perimeter; }

    /// From the audit log, so the sandbox may have been deleted.
    Task<Suggestion> suggest(Caller caller, SandboxId id);

    Task<std::vector<EgressProfile>> profiles(Caller caller);

    /// Without `profile` it is deleted. Returns once every sandbox that uses it has the change.
    Task<> set_profile(Caller caller, std::string name, std::optional<EgressProfile> profile, bool if_absent = false);

    Task<std::vector<AuditRecord>> audit(Caller caller, store::AuditFilter filter);

    /// Of the records' sandboxes that still exist.
    Task<std::map<SandboxId, std::string>> sandbox_names(Caller caller, const std::vector<AuditRecord>& records);

private:
    Task<> keep_tidy();

    Context& context_;
    Operations& operations_;
    Metrics& metrics_;
    EgressOptions options_;
};

}  // namespace berth::control
