// Carries out one operation.
//
// Each makes what is new under fresh names, switches the sandbox's row over in one transaction, and only then removes
// what is old. So a crash leaves either the old state or the new, plus orphans, and the operation can simply run again.
#pragma once

#include "control/warm_pools.hpp"

namespace berth::control {

struct ExecutionContext {
    Context& context;
    WarmPools& pools;
};

/// An operation that has been claimed.
struct Job {
    Operation operation;
    Sandbox sandbox;
    Plan plan;
    std::optional<Snapshot> snapshot;  ///< The one that the operation's input names.
};

/// Ends an operation, within a transaction. Returns its sandbox, unless that is gone.
std::optional<Sandbox> conclude(store::Sql& sql, Operation& operation, const std::optional<Error>& failure);

class Execution {
public:
    /// `admitted` is the memory that was promised when a create was accepted.
    Execution(ExecutionContext services, Job job, std::optional<Reservation> admitted);

    /// Returns once the operation's end is stored. Throws only if that cannot be done.
    Task<> run();

    const std::vector<SandboxId>& children() const { return result_.children; }
    const Operation& operation() const { return operation_; }
    const Timeline& timeline() const { return timeline_; }

private:
    using Mutation = std::function<void(store::Sql&, Sandbox&)>;

    Task<> dispatch();
    Task<> create();
    Task<> remove();
    Task<> update();
    Task<> suspend();
    Task<> wake();
    Task<> stop();
    Task<> take_snapshot();
    Task<> fork();
    Task<> roll_back(Snapshot target);

    Wishes wishes_for(const Shape& shape) const;

    /// The worker for its new VM or snapshots. The first call chooses it.
    const Site& site(const Wishes& wishes);
    const Site& site_at_rest();

    Task<> borrow(SnapshotId snapshot);
    Task<> shelve_disk();
    Task<> govern_again();
    Task<> start_child(Sandbox& child, Site site, SnapshotId source);
    Task<> deposit_made();
    Task<> return_volumes();
    Task<> give_volumes();
    Task<> mount_volumes();
    Task<> start_workload();
    Task<> claim_pooled(Wishes wishes);
    Reservation reserve(const Site& site, const Shape& shape);
    Task<VmId> new_vm(Site site, SandboxId owner, Shape shape);
    void take_over(const VmId& vm, const Shape& shape);
    Task<> restore(SnapshotId snapshot, Shape shape, Placement origin, std::optional<channel::Identity> identity);
    Task<> unpack(SnapshotId snapshot, bool to_boot);
    Task<> boot();
    Task<worker::SnapshotResult> save(SnapshotId id, SnapshotType type, bool leave_paused, bool durable);

    /// Stores `next_` and `mutation`. With `finish`, the operation ends in the same transaction.
    Task<> commit(Mutation mutation = nullptr, bool finish = true);
    Task<> finish(std::optional<Error> failure);
    void require_attached() const;
    Sandbox require_current(store::Sql& sql) const;
    void apply(Sandbox& sandbox) const;
    bool runs_again(const Error& failure) const;
    Task<std::optional<Error>> undo();
    Task<> end_exposed();
    Task<> discard_replaced();

    Context& context_;
    Fleet& fleet_;
    WarmPools& pools_;
    Operation operation_;
    const Sandbox before_;
    Sandbox next_;  ///< The state, disk and shape to commit.
    Site home_;     ///< That of `before_.vm`.
    Site site_;
    Plan plan_;
    std::optional<Snapshot> snapshot_;
    Release release_;  ///< The one that a create starts from.
    std::optional<Reservation> admitted_;
    OperationResult result_;
    Timeline timeline_;
    bool memory_lost_ = false;  ///< The VM has been ended, which no failure can undo.
    bool exposed_ = false;      ///< The new VM has been given its network ahead of the commit.

    /// Read in the commit's transaction, so that no change to a profile can fall between the two, and applied after it.
    std::map<VmId, Grant> grants_;
    std::map<VmId, Site> made_vms_;
    std::vector<SnapshotId> made_snapshots_;
    std::vector<SnapshotId> obsolete_snapshots_;
    std::vector<ScopeExit> held_;  ///< What it has borrowed from the vault, or deposited.
};

}  // namespace berth::control
