// Requests about sandboxes and their snapshots. One that changes a sandbox is stored as an operation, durably, before
// it is acknowledged.
#pragma once

#include "control/fleet/capacity_queue.hpp"
#include "control/lifecycle/volumes.hpp"

namespace berth::control {

/// What a caller is told about an operation that was accepted.
struct Accepted {
    OperationId operation;
    SandboxId sandbox;
    SnapshotId snapshot;  ///< The one that it will take.
};
BERTH_RECORD(Accepted, operation, sandbox, snapshot)

struct Timeout {
    Millis idle{};
    std::optional<Timestamp> expires_at;
};
BERTH_RECORD(Timeout, idle, expires_at)

class Sandboxes {
public:
    Sandboxes(Context& context, const Limits& limits, Fleet& fleet, CapacityQueue& capacity, Releases& releases,
              Operations& operations, ActivityLog& activity, Volumes& volumes)
        : context_(context),
          limits_(limits),
          fleet_(fleet),
          capacity_(capacity),
          releases_(releases),
          operations_(operations),
          activity_(activity),
          volumes_(volumes) {}

    Task<Accepted> create(Caller caller, SandboxSpec spec, NetworkPatch network, store::Idempotency key,
                          Patience patience = {});
    Task<Accepted> submit(Caller caller, SandboxId id, Action action, OperationInput input, store::Idempotency key,
                          Patience patience = {});

    /// Queues the action for each sandbox that matches, in one transaction.
    Task<std::vector<Accepted>> submit_to_all(Caller caller, store::SandboxFilter filter, Action action,
                                              store::Idempotency key);

    Task<Timeout> set_timeout(Caller caller, SandboxId id, Millis idle, store::Idempotency key);

    /// Submits, waits, and throws if the operation fails.
    Task<Operation> perform(Caller caller, SandboxId id, Action action, OperationInput input = {},
                            store::Idempotency key = {}, Patience patience = {});

    /// `change` runs within a transaction.
    Task<Sandbox> change_lifetime(Caller caller, SandboxId id, std::function<void(std::optional<Lifetime>&)> change);

    Task<Sandbox> get(Caller caller, SandboxId id);

    /// The newest first.
    Task<std::vector<Operation>> history(Caller caller, SandboxId id, std::int64_t limit);

    /// Throws `sandbox_not_running` unless it has a VM. It neither wakes it nor counts as use.
    Task<Stats> stats(Caller caller, SandboxId id);

    /// Likewise, though one that has failed has a console too.
    Task<ConsoleTail> console(Caller caller, SandboxId id);

    Task<std::vector<StateChange>> changes(Caller caller, store::ChangeFilter filter);

    Task<store::Page<Sandbox>> list(Caller caller, store::SandboxFilter filter, store::PageRequest page);

    // For operators.
    Task<store::Page<Sandbox>> list_of_all_orgs(Caller caller, store::PageRequest page);
    Task<> remove_from_any_org(Caller caller, SandboxId id, bool kill_first);

    Task<Exposure> expose(Caller caller, SandboxId id, Exposure exposure, store::Idempotency key);

    /// For traffic that names a sandbox and has yet to show a right to it.
    Task<std::optional<Sandbox>> find(SandboxId id);

    Task<Snapshot> get_snapshot(Caller caller, SnapshotId id);
    Task<Restrictions> restrictions_of(Caller caller, SnapshotId id);
    Task<store::Page<Snapshot>> list_snapshots(Caller caller, store::SnapshotFilter filter, store::PageRequest page);
    Task<Snapshot> label_snapshot(Caller caller, SnapshotId id, std::optional<std::string> label);
    Task<> delete_snapshot(Caller caller, SnapshotId id);

private:
    void bring_up_to_date(Sandbox& sandbox) const;

    // Accepting operations, in admission.cpp.
    struct Admission;
    Task<Snapshot> find_source(const Caller& caller, const SandboxSpec& spec);
    Task<> inherit_snapshot(const Caller& caller, Sandbox& sandbox);
    Task<> inherit_template(Sandbox& sandbox);
    Task<> prepare_create(const Caller& caller, Sandbox& sandbox);
    Task<Demand> demand_of(const Caller& caller, const SandboxId& id, Action action, std::int64_t count);
    Task<Demand> measure(Admission& admission, SandboxId id, Action action, std::int64_t count);
    Task<> accept(Admission& admission, Demand demand);

    Context& context_;
    const Limits& limits_;
    Fleet& fleet_;
    CapacityQueue& capacity_;
    Releases& releases_;
    Operations& operations_;
    ActivityLog& activity_;
    Volumes& volumes_;
};

}  // namespace berth::control
