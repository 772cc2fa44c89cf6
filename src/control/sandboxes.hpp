// Requests about sandboxes and their snapshots. One that changes a sandbox is stored as an operation, durably, before
// it is acknowledged.
#pragma once

#include "control/scheduler.hpp"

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
    Sandboxes(Context& context, Fleet& fleet, Operations& operations, Scheduler& scheduler)
        : context_(context), fleet_(fleet), operations_(operations), scheduler_(scheduler) {}

    Task<Accepted> create(Caller caller, SandboxSpec spec, NetworkPatch network, store::Idempotency key);
    Task<Accepted> submit(Caller caller, SandboxId id, Action action, OperationInput input, store::Idempotency key);
    Task<Timeout> set_timeout(Caller caller, SandboxId id, Millis idle, store::Idempotency key);
    Task<Sandbox> get(Caller caller, SandboxId id);

    /// Throws `sandbox_not_running` unless it has a VM. It neither wakes it nor counts as use.
    Task<Stats> stats(Caller caller, SandboxId id);

    Task<store::Page<Sandbox>> list(Caller caller, store::SandboxFilter filter, store::PageRequest page);

    Task<Snapshot> get_snapshot(Caller caller, SnapshotId id);
    Task<store::Page<Snapshot>> list_snapshots(Caller caller, SandboxId only, store::PageRequest page);
    Task<Snapshot> label_snapshot(Caller caller, SnapshotId id, std::optional<std::string> label);
    Task<> delete_snapshot(Caller caller, SnapshotId id);

private:
    Task<> inherit_snapshot(Sandbox& sandbox);
    Task<> check_room_for_fork(Caller caller, SandboxId id, std::int64_t count);

    Context& context_;
    Fleet& fleet_;
    Operations& operations_;
    Scheduler& scheduler_;
};

/// Whether `asked`, a runtime's name or its short form, is `runtime`.
bool names_runtime(std::string_view asked, std::string_view runtime);

}  // namespace berth::control
