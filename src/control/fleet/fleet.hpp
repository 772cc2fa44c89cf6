// The workers as this replica sees them: where a VM should start, and the way to one that has.
#pragma once

#include <deque>

#include "cluster/client/worker_handle.hpp"
#include "control/core/context.hpp"
#include "control/fleet/placement.hpp"

namespace berth::control {

/// A worker, for one job. What the job makes there and no row names goes with the last copy of this.
using WorkerRef = std::shared_ptr<cluster::WorkerHandle>;

/// Memory that is spoken for, until this goes away.
using Reservation = ScopeExit;

BERTH_ENUM(NodeVerb, cordon, uncordon, drain, undrain, terminate)

/// What a change of any node's row is a change of.
constexpr const char* nodes_topic = "nodes";

class Fleet {
public:
    Fleet(Context& context, const cluster::ReplicaLease& lease) : context_(context), lease_(lease) {}

    /// Brings what this replica knows of a node up to date, unless it has seen a later row.
    std::shared_ptr<cluster::WorkerNode> note(const Node& row);

    /// Likewise for all. A node that is not among them has been terminated.
    void note_all(const std::vector<Node>& rows);

    const WorkerNodes& known() const { return nodes_; }

    /// The newest that a worker has. It has no digest while there is none.
    Release base() const;

    /// Whether any worker takes new VMs, however full it is.
    bool has_worker() const { return any_suits(nodes_, {}); }

    /// False while one that is not lost is of version 0.1.0, or has yet to say.
    bool has_only_workers_with_packs() const;

    /// Whether the VM is waiting for room in its worker's pool.
    bool is_stalled(const std::string& node, const VmId& vm) const;

    WorkerRef worker_on(const std::string& node);

    /// The worker that has the sandbox's disk.
    WorkerRef worker_of(const Sandbox& sandbox);

    /// The workers that may have the only copy of a snapshot.
    std::vector<WorkerRef> holders_of_originals() const;

    // These throw `capacity_unavailable`. Spare VMs do not count, since they give way.
    WorkerRef choose(const PlacementConstraints& constraints);
    void reserve(cluster::WorkerHandle& worker, const VmId& vm, const Shape& shape) const;

    /// Keeps room for an operation that is being accepted, though its workers are chosen only when it runs.
    Reservation promise(const PlacementConstraints& constraints, std::int64_t count = 1);

    bool has_room(const PlacementConstraints& constraints, std::int64_t count) const;

    /// False if the workers that suit would lack the room even when empty.
    bool could_hold(const PlacementConstraints& constraints, std::int64_t count) const;

    /// Within the transaction that commits a job's work. Throws if the worker has got another fencing token since, or
    /// with `has_new_vm`, if it has been cordoned.
    static void require_current(store::Sql& sql, const cluster::WorkerHandle& worker, bool has_new_vm);

    // From whichever workers have them. What cannot be removed now is found later.
    Task<> remove_snapshot(SnapshotId id);
    Task<> forget_release(std::string digest);

    /// A worker has said which snapshots it has.
    void note_cached(cluster::WorkerNode& node, const std::vector<SnapshotId>& ids) const;

    Task<std::vector<NodeStatus>> nodes();
    Task<> steer(Caller caller, std::string node, NodeVerb verb, DrainMode mode);

private:
    Context& context_;
    const cluster::ReplicaLease& lease_;
    WorkerNodes nodes_;
    std::set<SnapshotId> removed_;  ///< The latest ones.
    std::deque<SnapshotId> removal_order_;
};

/// Whether a VM that has been started on this worker could still become such a sandbox.
bool still_suits(const cluster::WorkerHandle& worker, const PlacementConstraints& constraints);

/// Whether work that has failed so is worth running again, as it is.
bool is_transient(const Error& error);

/// The host name and machine id of a sandbox.
channel::Identity identity_of(const SandboxId& id);

}  // namespace berth::control
