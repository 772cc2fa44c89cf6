// What the store keeps about sandboxes, their operations, snapshots and sessions.
#pragma once

#include "model/command.hpp"
#include "model/idle_policy.hpp"
#include "model/lifecycle.hpp"
#include "model/network_policy.hpp"
#include "model/shape.hpp"
#include "model/template_ref.hpp"

namespace berth {

/// Who makes a request.
struct Caller {
    std::string org;
    std::string key_id;
};

/// How often a disk snapshot is taken of a sandbox that has done some work, and how many are kept.
struct SnapshotSchedule {
    bool enabled = true;
    Millis interval = 5min;
    std::int64_t keep = 3;
    SnapshotType type = SnapshotType::disk;
};
BERTH_RECORD(SnapshotSchedule, enabled, interval, keep, type)

/// What a caller chooses.
struct SandboxSpec {
    std::optional<std::string> name;
    std::string template_ref = "base";
    SnapshotId snapshot;  ///< Stands in for the template.
    bool restore_memory = true;
    std::optional<std::string> runtime;
    Resources resources;
    Environment env;
    json::object metadata;
    IdlePolicy idle = IdlePolicy::standard();
    SnapshotSchedule schedule;
    NetworkSpec network;
};
BERTH_RECORD(SandboxSpec, name, template_ref, snapshot, restore_memory, runtime, resources, env, metadata, idle,
             schedule, network)

/// Where a VM runs.
struct Placement {
    std::string node_id;
    std::string runtime;
    std::string accelerator;
};
BERTH_RECORD(Placement, node_id, runtime, accelerator)

struct Sandbox {
    SandboxId id;
    std::string org;
    SandboxId parent;
    SandboxSpec spec;
    std::string template_digest;
    Shape shape;  ///< As it runs. A change to `spec.resources` takes effect at the next boot.
    Placement placement;

    State state = State::creating;
    std::optional<State> shown;  ///< Set while an operation is under way.
    std::string note;            ///< Why it stopped or failed, if nobody asked for that.

    // Exactly one of these holds the disk, once the sandbox has been created. Changing them is the commit point of
    // every operation: whatever the worker has besides is an orphan.
    VmId vm;
    SnapshotId saved;

    std::int64_t generation = 0;  ///< Rises whenever a new VM takes over.
    std::int64_t lineage = 0;     ///< Rises whenever its processes are lost or replaced.
    LastActivity activity;
    Timestamp scheduled_snapshot_at = 0;  ///< When the schedule last had its turn.
    Timestamp retry_at = 0;               ///< After an automatic action has failed, none comes before this.
    Timestamp created_at = 0;
    Timestamp updated_at = 0;

    State displayed() const { return shown.value_or(state); }
    Situation situation() const { return {state, !vm.empty() || !saved.empty()}; }
    bool resident() const { return state == State::running || state == State::paused; }

    /// Its VM has ended without being asked to.
    void lose_memory(State outcome, const std::string& why);

    /// When the idle policy acts next, unless the sandbox is used.
    std::optional<Timestamp> expires_at() const;
    std::optional<Timestamp> next_snapshot_at() const;

    /// When an automatic action may next be due.
    std::optional<Timestamp> due_at() const;
};
BERTH_RECORD(Sandbox, id, org, parent, spec, template_digest, shape, placement, state, shown, note, vm, saved,
             generation, lineage, activity, scheduled_snapshot_at, retry_at, created_at, updated_at)

/// Absent members stay as they are.
struct SandboxPatch {
    std::optional<json::object> metadata;
    Resources resources;
    std::optional<IdlePolicy> idle;
    std::optional<SnapshotSchedule> schedule;
    std::optional<NetworkPatch> network;  ///< Even an empty one makes the VM's grant be worked out anew.

    void apply(SandboxSpec& spec) const;
};
BERTH_RECORD(SandboxPatch, metadata, resources, idle, schedule, network)

BERTH_ENUM(OperationState, queued, running, succeeded, failed)

struct OperationInput {
    SnapshotId snapshot;        ///< The one to take, or to create from.
    std::string snapshot_name;  ///< The id or label to roll back to.
    SnapshotType type = SnapshotType::full;
    std::optional<std::string> label;
    bool restart = false;
    bool restore_memory = true;
    std::int64_t count = 1;
    SandboxPatch patch;
    bool automatic = false;
    std::string actor;  ///< The key that asked for it.
};
BERTH_RECORD(OperationInput, snapshot, snapshot_name, type, label, restart, restore_memory, count, patch, automatic,
             actor)

struct OperationResult {
    State state = State::running;
    std::vector<SandboxId> children;
    bool pooled = false;
    std::optional<std::int64_t> pause_micros;  ///< How long a snapshot held the guest still.
};
BERTH_RECORD(OperationResult, state, children, pooled, pause_micros)

struct OperationEvent {
    std::string type;
    Timestamp at = 0;
};
BERTH_RECORD(OperationEvent, type, at)

struct Operation {
    OperationId id;
    std::string org;
    SandboxId sandbox;
    Action action = Action::create;
    OperationInput input;
    OperationState state = OperationState::queued;
    std::optional<OperationResult> result;  ///< Set at the commit point, after which only cleaning up remains.
    std::optional<Failure> failure;
    std::vector<OperationEvent> events;
    Timestamp created_at = 0;
    std::optional<Timestamp> started_at;
    Timestamp updated_at = 0;

    bool finished() const { return state != OperationState::queued && state != OperationState::running; }

    /// Moves to `next` and records the event.
    void advance(OperationState next, Timestamp time);
};
BERTH_RECORD(Operation, id, org, sandbox, action, input, state, result, failure, events, created_at, started_at,
             updated_at)

BERTH_ENUM(SnapshotState, creating, ready, failed)

struct Snapshot {
    SnapshotId id;
    std::string org;
    SandboxId sandbox;
    SnapshotType type = SnapshotType::full;
    SnapshotState state = SnapshotState::creating;
    std::optional<std::string> label;
    bool periodic = false;
    std::optional<std::int64_t> memory_bytes;  ///< The memory that it does not share with the one before.
    std::optional<std::string> failure;
    Shape shape;
    std::string template_ref;
    std::string template_digest;
    Environment env;
    Timestamp created_at = 0;

    /// Throws `failed_precondition`.
    void require_ready() const;
};
BERTH_RECORD(Snapshot, id, org, sandbox, type, state, label, periodic, memory_bytes, failure, shape, template_ref,
             template_digest, env, created_at)

/// A command that waits for its first attachment, or has had it.
struct Session {
    ProcessId id;
    std::string org;
    SandboxId sandbox;
    Command command;
    std::string token_hash;
    Timestamp token_expires_at = 0;
    bool started = false;
    bool ended = false;
    bool revoked = false;
    std::int64_t attachments = 0;
    Timestamp created_at = 0;
    Timestamp updated_at = 0;
    Timestamp expires_at = 0;
};
BERTH_RECORD(Session, id, org, sandbox, command, token_hash, token_expires_at, started, ended, revoked, attachments,
             created_at, updated_at, expires_at)

/// VMs of one template and shape that are kept started.
struct WarmPool {
    PoolId id;
    std::string org;
    std::string template_name;
    std::optional<std::string> pinned_digest;  ///< Absent: the template's latest release.
    Shape shape;
    std::int64_t target = 0;
    std::int64_t ceiling = 0;  ///< If above `target`, the pool follows demand up to this.
    std::int64_t retain_releases = 1;
    std::int64_t refill_per_tick = 1;
    std::int64_t max_warming = 1;
    bool enabled = true;
    Timestamp created_at = 0;
};
BERTH_RECORD(WarmPool, id, org, template_name, pinned_digest, shape, target, ceiling, retain_releases, refill_per_tick,
             max_warming, enabled, created_at)

}  // namespace berth
