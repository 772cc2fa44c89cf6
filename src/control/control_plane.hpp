// The control plane as the APIs see it, and its start and end.
#pragma once

#include <set>

#include "control/commands.hpp"
#include "control/egress.hpp"
#include "control/sandboxes.hpp"

namespace berth::control {

class ControlPlane {
public:
    ControlPlane(const Executor& executor, store::Database& database, worker::Worker& worker, Options options);

    /// Before any request: loads the master key, and makes `admin_key` the API key named `admin`.
    Task<> open(std::string admin_key);

    /// Recovers, prepares the worker, and then runs what is queued.
    Task<> start();

    /// Suspends every sandbox that is in memory, and returns how many. If one fails, `force` stops it; otherwise this
    /// throws and the server goes on as before.
    Task<std::int64_t> suspend_all(bool force);

    /// Lets running operations end and destroys pooled VMs.
    Task<> drain(Deadline deadline);

    /// Ends every stream. Returns the VMs that are to run on.
    Task<std::set<VmId>> detach();

    /// Throws `unauthorized`.
    Task<Caller> authenticate(std::string key);

    /// Why the server is not ready, if it is not.
    std::optional<std::string> unready() const;

    bool draining() const { return context_.phase >= Phase::draining; }

    Sandboxes& sandboxes() { return sandboxes_; }
    Commands& commands() { return commands_; }
    Operations& operations() { return operations_; }
    Secrets& secrets() { return secrets_; }
    Egress& egress() { return egress_; }
    WarmPools& pools() { return pools_; }

private:
    Task<> put_to_rest(Sandbox sandbox, bool force);
    Task<std::optional<Failure>> run_now(const Sandbox& sandbox, Action action);

    Context context_;
    Fleet fleet_{context_};
    WarmPools pools_{context_, fleet_};
    Operations operations_;
    Scheduler scheduler_{context_, operations_};
    Sandboxes sandboxes_{context_, fleet_, operations_, scheduler_};
    GuestAccess access_{context_, operations_, scheduler_};
    Commands commands_{context_, access_, scheduler_};
    Secrets secrets_{context_};
    Egress egress_{context_, secrets_, operations_};
    std::string default_org_;
};

}  // namespace berth::control
