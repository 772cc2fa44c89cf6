// The control plane as the APIs see it. This is where its parts are wired together.
#pragma once

#include "control/builds/builds.hpp"
#include "control/builds/built_ins.hpp"
#include "control/cluster/worker_listener.hpp"
#include "control/core/replays.hpp"
#include "control/guest/commands.hpp"
#include "control/guest/volume_files.hpp"
#include "control/lifecycle/operation_feeds.hpp"
#include "control/lifecycle/scheduler.hpp"
#include "control/storage/sweeper.hpp"
#include "control/tenants/tenants.hpp"
#include "control/tenants/tokens.hpp"

namespace berth::control {

struct Options {
    Limits limits;
    EgressOptions egress;
    credentials::Sources credentials;
    ScratchOptions scratch;
    TraceOptions traces;
    std::int64_t warm_pool = 0;
    std::shared_ptr<storage::Bucket> bucket;  ///< Null without an object store.
    Millis sweep_interval{};
    Millis worker_lease = 30s;
    Millis inspection_interval = 5min;
    std::optional<std::int64_t> builds_at_once;  ///< Absent: as many as the workers have cores.
    std::size_t suspends_at_once = 8;            ///< By `berth down`.
};

/// It is called with whether there has been an API key named `admin`, and returns that key. If there has been one, it
/// may return nothing.
using AdminKeySource = std::function<std::optional<std::string>(bool)>;

/// A `Deployment` starts and stops it.
class ControlPlane {
public:
    ControlPlane(const Executor& executor, store::Database& database, Capabilities capabilities, Options options);
    ControlPlane(const ControlPlane&) = delete;
    ControlPlane& operator=(const ControlPlane&) = delete;
    ~ControlPlane();

    /// Loads the master key and the admin key.
    Task<> open(AdminKeySource admin_key);

    /// Once its workers are there: runs what is queued, and takes requests.
    Task<> start();

    /// Looks for all that another process has left undone.
    Task<> take_over();

    /// Lets running operations end and destroys pooled VMs.
    Task<> drain(Deadline deadline);

    /// Hangs up on the workers, and cancels and joins its tasks. What they leave undone is as after a crash.
    Task<> stop(Deadline deadline);

    /// `berth down`. Returns how many sandboxes it has suspended.
    Task<std::int64_t> suspend_all(bool force);

    /// Why the server is not ready, if it is not.
    std::optional<std::string> unready() const;

    bool draining() const { return phase_.get() >= Phase::draining; }

    /// They cover every organization, so only a key of the operators' own, with the scope `/`, gets them.
    Task<std::string> metrics_text(Caller caller);

    /// It notices each announcement of the topic.
    Changes::Watch watch(const std::string& topic) { return {changes_, topic}; }

    Metrics& metrics() { return metrics_; }
    Fleet& fleet() { return fleet_; }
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
    BuiltIns& built_ins() { return built_ins_; }
    Operations& operations() { return operations_; }
    OperationFeeds& operation_feeds() { return operation_feeds_; }
    Secrets& secrets() { return secrets_; }
    Tokens& tokens() { return tokens_; }
    Egress& egress() { return egress_; }
    WarmPools& pools() { return pools_; }

    // For a deployment.
    Context& context() { return context_; }
    cluster::ReplicaLease& lease() { return lease_; }
    SnapshotRepository& snapshots() { return snapshots_; }
    WorkerListener& workers() { return workers_; }
    const Options& options() const { return options_; }

private:
    void announce(const store::Written& written);

    Options options_;
    TaskGroup tasks_;
    Changes changes_;
    ServerPhase phase_;
    cluster::ReplicaLease lease_;
    Context context_;
    const Limits& limits_ = options_.limits;
    Claims claims_{context_, lease_};
    Metrics metrics_;
    Tracer tracer_{options_.traces, tasks_, metrics_};
    Tenants tenants_{context_};
    Secrets secrets_{context_, options_.credentials};
    SecretUses secret_uses_{context_, claims_, options_.credentials, options_.egress.audit_max_records};
    Tokens tokens_{context_, secrets_};
    Fleet fleet_{context_, lease_};
    CapacityQueue capacity_{context_, fleet_};
    Releases releases_{context_, fleet_};
    SnapshotRepository snapshots_{context_, claims_, options_.bucket};
    SharedBases bases_{context_, claims_, snapshots_};
    Sweeper sweeper_{context_, claims_, fleet_, snapshots_, bases_, options_.sweep_interval};
    WarmPools pools_{context_, limits_, fleet_, releases_, snapshots_, metrics_};
    ActivityLog activity_{context_, claims_};
    Operations operations_{
        {context_, limits_, fleet_, snapshots_, releases_, pools_, metrics_}, claims_, activity_, tracer_};
    OperationFeeds operation_feeds_{context_};
    Scheduler scheduler_{context_, fleet_, activity_};
    Volumes volumes_{context_, limits_, claims_, fleet_, snapshots_, operations_};
    Sandboxes sandboxes_{context_, limits_, fleet_, capacity_, releases_, operations_, activity_, volumes_};
    Egress egress_{context_, operations_, metrics_, options_.egress};
    GuestAccess access_{context_, fleet_, operations_, activity_};
    Sessions sessions_{context_, claims_, access_};
    Commands commands_{context_, access_, activity_, sessions_};
    Replays replays_{context_, claims_};
    VolumeFiles volume_files_{context_, claims_, volumes_, sandboxes_, access_, activity_};
    Templates templates_{context_, fleet_, snapshots_, pools_};
    Uploads uploads_{context_, snapshots_, options_.scratch};
    Builds builds_{{context_, limits_, claims_, fleet_, capacity_, snapshots_, releases_, operations_, sandboxes_,
                    templates_, uploads_},
                   options_.builds_at_once};
    BuiltIns built_ins_{context_, claims_, builds_};
    Reconciler reconciler_{context_, operations_, pools_, options_.inspection_interval, snapshots_.enabled()};
    GatewayCalls gateway_calls_{context_, secrets_, secret_uses_, egress_};
    MemoryRelief memory_relief_{context_, activity_};
    WorkerListener workers_{context_,       fleet_, reconciler_,          memory_relief_,
                            gateway_calls_, bases_, options_.worker_lease};
    std::string default_org_;
};

}  // namespace berth::control
