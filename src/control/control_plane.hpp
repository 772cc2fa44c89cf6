// The control plane as the APIs see it, and its start and end.
#pragma once

#include <set>

#include "control/builds/builds.hpp"
#include "control/builds/interpreter.hpp"
#include "control/commands.hpp"
#include "control/egress.hpp"
#include "control/replays.hpp"
#include "control/sandboxes.hpp"
#include "control/tenants.hpp"
#include "control/tokens.hpp"
#include "control/volume_files.hpp"

namespace berth::control {

class ControlPlane {
public:
    ControlPlane(const Executor& executor, store::Database& database, Fleet& fleet, Options options);

    /// Before any request: loads the master key, and makes `admin_key` the API key named `admin`. That is called
    /// with whether there has been one, and may then return nothing.
    Task<> open(std::function<std::optional<std::string>(bool)> admin_key);

    /// Starts the fleet, and then runs what is queued.
    Task<> start();

    /// Suspends every sandbox that is in memory, and returns how many. If one fails, `force` stops it; otherwise this
    /// throws and the server goes on as before.
    Task<std::int64_t> suspend_all(bool force);

    /// Lets running operations end and destroys pooled VMs.
    Task<> drain(Deadline deadline);

    /// Ends every stream. Returns the VMs that are to run on.
    Task<std::set<VmId>> detach();

    /// Why the server is not ready, if it is not.
    std::optional<std::string> unready() const;

    bool draining() const { return context_.phase >= Phase::draining; }

    /// They cover every organization, so only a key of the operators' own, with the scope `/`, gets them.
    Task<std::string> metrics_text(Caller caller);

    Metrics& metrics() { return context_.metrics; }
    Fleet& fleet() const { return context_.fleet; }
    Tenants& tenants() { return tenants_; }
    Sandboxes& sandboxes() { return sandboxes_; }
    Commands& commands() { return commands_; }
    Sessions& sessions() { return sessions_; }
    GuestAccess& guests() { return access_; }
    Replays& replays() { return replays_; }
    Volumes& volumes() { return volumes_; }
    VolumeFiles& volume_files() { return volume_files_; }
    Templates& templates() { return templates_; }
    Uploads& uploads() { return uploads_; }
    Builds& builds() { return builds_; }
    Interpreter& interpreter() { return interpreter_; }
    Operations& operations() { return operations_; }
    Secrets& secrets() { return secrets_; }
    Tokens& tokens() { return tokens_; }
    Egress& egress() { return egress_; }
    WarmPools& pools() { return pools_; }

private:
    Task<> put_to_rest(Sandbox sandbox, bool force);
    Task<std::optional<Failure>> run_now(const Sandbox& sandbox, Action action);

    Context context_;
    Tenants tenants_{context_};
    WarmPools pools_{context_};
    Operations operations_;
    Scheduler scheduler_{context_, operations_};
    Sandboxes sandboxes_{context_, operations_, scheduler_};
    GuestAccess access_{context_, operations_, scheduler_};
    Sessions sessions_{context_, access_};
    Commands commands_{context_, access_, scheduler_, sessions_};
    Replays replays_{context_};
    Volumes volumes_{context_, operations_};
    VolumeFiles volume_files_{context_, volumes_, sandboxes_, access_, scheduler_};
    Templates templates_{context_, pools_};
    Uploads uploads_{context_};
    Builds builds_{{context_, pools_, operations_, sandboxes_, templates_, uploads_}};
    Interpreter interpreter_{context_, builds_};
    Secrets secrets_{context_};
    Tokens tokens_{context_, secrets_};
    Egress egress_{context_, secrets_, operations_};
    std::string default_org_;
};

}  // namespace berth::control
