// Passes what a worker's gateways need from the control plane on to a replica.
#pragma once

#include "cluster/agent/links.hpp"

namespace berth::cluster {

class GatewayRelay final : public network::ControlServices {
public:
    /// It has at most `calls` under way.
    GatewayRelay(const TimeSource& clock, Links& links, std::string guest_root, std::size_t calls)
        : clock_(clock), links_(links), guest_root_(std::move(guest_root)), turns_(calls) {}

    std::string root_certificate() const override { return guest_root_; }
    Task<std::string> sign_intermediate(std::string public_key, Timestamp expires_at) override;
    Task<SecretValues> use_secrets(Subject subject, SecretUse use, bool flood) override;
    Task<std::vector<GrantedSecret>> granted_secrets(EffectivePolicy effective) override;
    Task<> record(Subject subject, std::vector<AuditRecord> records) override;

private:
    /// Whether a call that may have taken effect can go to another replica.
    enum class Repeatable : std::uint8_t { no, yes };

    template <class Result, class... Parameters>
    Task<Result> ask_any(Call<Result(Parameters...)> call, Repeatable repeatable,
                         std::type_identity_t<Parameters>... arguments);

    const TimeSource& clock_;
    Links& links_;
    std::string guest_root_;
    Semaphore turns_;
};

}  // namespace berth::cluster
