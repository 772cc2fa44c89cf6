// A worker's part in a cluster: it keeps its lease, and passes its gateways' requests on to a replica.
#pragma once

#include "cluster/member/links.hpp"

namespace berth::cluster {

struct MemberOptions {
    std::string name;
    std::vector<std::string> seeds;
    StewardOptions steward;
};

class Member final : network::ControlServices {
public:
    /// `threads` dial.
    Member(const Executor& executor, Threads& threads, worker::HostWorker& worker, Credentials credentials,
           MemberOptions options);

    /// Returns once the worker can start VMs.
    Task<> start();

    /// Why it takes no sandbox, if it does not.
    std::optional<std::string> unready() const;

    /// Has the replicas move its sandboxes elsewhere. False if some are left at the deadline.
    Task<bool> leave(Deadline deadline);

    /// Ends every stream. Returns the VMs that are to run on.
    Task<std::set<VmId>> detach();

private:
    std::string root_certificate() const override { return credentials_.joined.guest_root; }
    Task<std::string> sign_intermediate(std::string public_key, Timestamp expires_at) override;
    Task<SecretValues> use_secrets(Subject subject, SecretUse use, bool flood) override;
    Task<std::vector<GrantedSecret>> granted_secrets(Grant grant) override;
    Task<> record(Subject subject, std::vector<AuditRecord> records) override;

    Task<json::value> ask_any(std::string call, json::value arguments);
    Task<> keep_renewing();
    Task<> renew();
    Task<> keep_lease();
    Task<> keep_house();
    void fence(const std::string& why);

    worker::HostWorker& worker_;
    Credentials credentials_;
    std::string name_;
    TaskGroup tasks_;
    Steward steward_;
    Links links_;
    Millis lease_ = 30s;
    Deadline holds_until_;
    std::int64_t heard_epoch_ = 0;
    std::string progress_ = "starting";
    std::string refusal_;
    bool leaving_ = false;
    bool vacated_ = false;
    bool detached_ = false;
    Semaphore gateway_calls_{max_gateway_calls};
    Signal renewal_due_;
    Signal renewed_;
};

}  // namespace berth::cluster
