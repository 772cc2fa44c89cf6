// The workers: where a VM should start, and the way to one that has. A single server has one of its own.
#pragma once

#include <set>

#include "store/sql.hpp"
#include "worker/worker.hpp"

namespace berth::control {

struct Context;
class Builds;
class Egress;
class Operations;
class Secrets;
class WarmPools;

/// Memory that is spoken for, until this goes away.
using Reservation = ScopeExit;

/// A worker, for one job. In a cluster, what the job makes there and no row names goes with the last copy of this.
struct Site {
    std::shared_ptr<worker::Worker> worker;
    std::shared_ptr<const worker::NodeInfo> node;

    worker::Worker* operator->() const { return worker.get(); }
    explicit operator bool() const { return worker != nullptr; }
};

/// What a choice of worker has to meet, and what it should prefer.
struct Wishes {
    std::optional<Shape> shape;           ///< Without one, no VM starts.
    std::optional<RuntimeInfo> restores;  ///< The machine that saved the memory to start from.
    std::optional<std::string> runtime;
    bool strict_runtime = false;
    std::string base_digest;
    std::string near;              ///< A node that has had the data.
    bool insists_on_near = false;  ///< For as long as it has room.
    SnapshotId reads;
    bool spare = false;
};

BERTH_ENUM(NodeVerb, cordon, uncordon, drain, undrain, terminate)

struct NodeStatus {
    Node node;
    std::string state;
    Placement placement;
    std::int64_t memory_mib = 0;
    std::int64_t committed_mib = 0;
    std::int64_t sandboxes = 0;
};

/// What a fleet reports to.
struct FleetServices {
    Context& context;
    Operations& operations;
    WarmPools& pools;
    Egress& egress;
    Secrets& secrets;
    Builds& builds;
};

class Fleet {
public:
    virtual ~Fleet() = default;

    /// Before any request.
    virtual Task<> open(FleetServices services) = 0;

    /// Returns once operations can run.
    virtual Task<> start() = 0;

    /// Ends every stream. Returns the VMs of this process that are to run on.
    virtual Task<std::set<VmId>> detach() = 0;

    /// It has no digest while no worker has built it.
    virtual const Release& base() const = 0;

    /// Whether any takes new VMs, however full it is.
    virtual bool has_worker() const { return true; }

    /// Whether the VM is waiting for room in its worker's pool.
    virtual bool is_stalled(const Placement& place, const VmId& vm) const = 0;

    /// The worker that has the sandbox's disk.
    virtual Site site_of(const Sandbox& sandbox) = 0;

    // These throw `capacity_unavailable`. Spare VMs do not count, since they give way.
    virtual Site choose(const Wishes& wishes) = 0;
    virtual Reservation reserve(const Site& site, const Shape& shape) = 0;
    virtual void require_room(const Wishes& wishes, std::int64_t count) const = 0;

    /// For a create that is being accepted. Nothing if its worker is chosen only later.
    virtual std::optional<Reservation> promise(const Wishes& wishes) = 0;

    virtual Reservation reserve_anyway(const Site& site, const Shape& shape) = 0;

    /// For a pooled VM: only memory that nothing else wants.
    virtual std::optional<Reservation> reserve_spare(const Site& site, const Shape& shape) = 0;
    virtual bool overbooked() const = 0;

    /// Whether a VM that has been started there could still become such a sandbox.
    virtual bool suits(const Site& site, const Wishes& wishes) const = 0;

    /// Within the transaction that commits a job's work. Throws if that has become void.
    virtual void require_current(store::Sql& sql, const Site& site) const = 0;

    /// The VM has the memory until it ends. `owner` is empty unless it is a sandbox's.
    virtual void enlist(const VmId& vm, const SandboxId& owner, Reservation memory) = 0;
    virtual Task<> stop(Site site, VmId vm) = 0;
    virtual Task<> destroy(Site site, VmId vm) = 0;

    // From whichever workers have them.
    virtual Task<> remove_snapshot(SnapshotId id) = 0;
    virtual Task<> forget_release(std::string digest) = 0;

    /// A pool's VMs that this process should keep of `total`, and those that the others have.
    virtual std::int64_t share_of(std::int64_t total) const { return total; }
    virtual PoolCounts counts_elsewhere(const PoolId& /*pool*/) const { return {}; }

    virtual Task<std::vector<NodeStatus>> nodes() = 0;
    virtual Task<> steer(Caller caller, std::string node, NodeVerb verb, DrainMode mode) = 0;
};

/// Whether work that has failed so is worth running again, as it is.
bool will_pass(const Error& error);

/// Whether `asked`, a runtime's name or its short form, is `runtime`.
bool names_runtime(std::string_view asked, std::string_view runtime);

}  // namespace berth::control
