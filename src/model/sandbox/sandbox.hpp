// What the store keeps about sandboxes, their operations and their snapshots.
#pragma once

#include "model/command.hpp"
#include "model/lifecycle/idle_policy.hpp"
#include "model/lifecycle/lifecycle.hpp"
#include "model/lifecycle/lifetime.hpp"
#include "model/network/network_policy.hpp"
#include "model/node.hpp"
#include "model/sandbox/volume.hpp"
#include "model/shape.hpp"
#include "model/templates/template.hpp"
#include "model/tenant.hpp"

namespace berth {

/// How often a disk snapshot is taken of a sandbox that has done some work, and how many are kept.
struct SnapshotSchedule {
    bool enabled = true;
    Millis interval = 5min;
    std::int64_t keep = 3;
    SnapshotType type = SnapshotType::disk;
};
BERTH_RECORD(SnapshotSchedule, enabled, interval, keep, type)

/// How a sandbox's ports are reached by their host names. What is public here takes its id with the capability.
struct Ingress {
    bool public_ports = false;  ///< But for those with an `Exposure`, and the interpreter's.
    bool public_agent = false;  ///< E2B's calls on processes and files need no token.
    std::optional<std::string> host_mask;
};
BERTH_RECORD(Ingress, public_ports, public_agent, host_mask)

constexpr std::uint16_t interpreter_port = 49999;

/// What a caller chooses.
struct SandboxSpec {
    std::optional<std::string> name;
    std::string template_ref = "base";
    SnapshotId snapshot;                        ///< Stands in for the template.
    std::optional<std::string> snapshot_label;  ///< Stands in for `snapshot`. It is not stored.
    bool restore_memory = true;
    std::optional<std::string> runtime;
    Resources resources;
    Environment env;
    json::object metadata;
    IdlePolicy idle = IdlePolicy::standard();
    SnapshotSchedule schedule;
    NetworkSpec network;
    std::vector<VolumeMount> mounts;
    std::optional<Lifetime> lifetime;
    Ingress ingress;
    bool keeps_volume = false;    ///< It exists only to serve the files of its volume, and gives way to any other use.
    bool disposable = false;      ///< Its idle policy and schedule are for it alone, and its forks get the usual ones.
    bool own_idle_policy = true;  ///< If not, the template may have one.

    /// The usual idle policy takes its place, unless it has one.
    void drop_lifetime();
};
BERTH_RECORD(SandboxSpec, name, template_ref, snapshot, restore_memory, runtime, resources, env, metadata, idle,
             schedule, network, mounts, lifetime, ingress, keeps_volume, disposable)

/// Who may reach a port by its host name. One that has no record is private.
struct Exposure {
    std::uint16_t port = 0;
    bool open = true;
    bool is_public = false;
    Timestamp created_at = 0;
    Timestamp updated_at = 0;
};
BERTH_RECORD(Exposure, port, open, is_public, created_at, updated_at)

/// What a copy of a sandbox may not exceed unasked. The default is offline and private.
struct Restrictions {
    NetworkPolicy policy;  ///< It has no credential rules.
    bool public_ports = false;
    std::vector<Exposure> exposures;  ///< Those that are stricter than the sandbox's other ports.
};
BERTH_RECORD(Restrictions, policy, public_ports, exposures)

/// What it takes to use what a sandbox last woke from as a snapshot.
struct Waking {
    SnapshotType type = SnapshotType::full;
    Shape shape;
    Placement placement;
    Timestamp at = 0;
};
BERTH_RECORD(Waking, type, shape, placement, at)

struct Sandbox {
    SandboxId id;
    std::string org;
    SandboxId parent;
    std::vector<SandboxId> ancestors;  ///< Those to whose snapshots it can roll back, the nearest first.
    SnapshotId forked_from;            ///< It is long gone, and only tells which sandboxes began alike.
    SandboxSpec spec;
    std::string template_digest;
    TemplateConfig config;
    std::vector<Exposure> exposures;
    Shape shape;  ///< As it runs. A change to `spec.resources` takes effect at the next boot.
    Placement placement;

    State state = State::creating;
    std::optional<State> shown;    ///< Set while an operation is under way.
    std::optional<Charge> booked;  ///< What that operation has been allowed to add.
    std::string note;              ///< Why it stopped or failed, if nobody asked for that.

    // Exactly one of these holds the disk, once the sandbox has been created. Changing them is the commit point of
    // every operation: whatever the worker has besides is an orphan.
    VmId vm;
    SnapshotId saved;
    SnapshotId woke_from;  ///< While it has no `saved`: the last one, or a copy that was made ahead of a move.
    std::optional<Waking> waking;
    bool has_ancestors_identity = false;  ///< In the memory of `saved`. Its next start gives it its own.
    std::string destination;              ///< The node that has such a copy.

    std::optional<State> before_node_lost;  ///< What it was when its worker was lost, and is again if that returns.
    bool evicted = false;                   ///< It is suspended only because its worker was drained or short of memory.
    bool awaits_use = false;                ///< It is evicted for memory, or about to be. Only its next use wakes it.
    bool unsynced = false;   ///< It did not shut down for an automatic delete, so its volumes may lack writes.
    bool disk_lost = false;  ///< Its worker no longer has the disk of `vm`, which stays named in case that reappears.
    bool stalled = false;    ///< Its VM is waiting for room in the pool. It is not stored.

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

    bool is_moving() const { return evicted && !awaits_use; }

    /// `source` is the sandbox that it is a copy of, and `earlier` are the ancestors of that.
    void descend_from(const SandboxId& source, std::vector<SandboxId> earlier);

    /// Its VM has ended without being asked to.
    void lose_memory(State outcome, const std::string& why, Timestamp time);

    /// Without `booked`.
    Charge charge() const;

    Exposure exposure_of(std::uint16_t port, bool has_capability) const;

    Restrictions restrictions() const;

    /// With the placeholders of its secrets.
    Environment variables() const;

    /// Of the idle policy and the lifetime: what is overdue at `time`, else what comes next.
    std::optional<DueAction> next_action(Timestamp time) const;

    /// When that is, unless the sandbox is used.
    std::optional<Timestamp> expires_at() const;
    std::optional<Timestamp> next_snapshot_at() const;

    /// When an automatic action may next be due.
    std::optional<Timestamp> due_at() const;
};
BERTH_RECORD(Sandbox, id, org, parent, ancestors, has_ancestors_identity, forked_from, spec, template_digest, config,
             exposures, shape, placement, state, shown, booked, note, vm, saved, woke_from, waking, destination,
             before_node_lost, evicted, awaits_use, unsynced, disk_lost, generation, lineage, activity,
             scheduled_snapshot_at, retry_at, created_at, updated_at)
BERTH_KEYS(Sandbox, {"before_node_lost", "stranded"}, {"evicted", "displaced"})

/// Absent members stay as they are.
struct SandboxPatch {
    std::optional<json::object> metadata;
    Resources resources;
    std::optional<IdlePolicy> idle;
    bool inherit_idle = false;  ///< From the template.
    std::optional<SnapshotSchedule> schedule;
    std::optional<NetworkPatch> network;  ///< Even an empty one makes the VM's effective policy be worked out anew.

    void apply(SandboxSpec& spec) const;
};
BERTH_RECORD(SandboxPatch, metadata, resources, idle, schedule, network)

/// How a fork's child differs from its parent.
struct ChildPatch {
    std::optional<std::string> name;
    Environment env;        ///< Over the parent's.
    json::object metadata;  ///< Likewise.
    std::optional<NetworkPatch> network;

    /// All but `network`.
    void apply(SandboxSpec& spec) const;
};
BERTH_RECORD(ChildPatch, name, env, metadata, network)

struct ForkPatches {
    ChildPatch all;
    std::vector<ChildPatch> each;  ///< Over `all`. It is empty, or has one for each child.

    ChildPatch of_child(std::size_t index) const;
};
BERTH_RECORD(ForkPatches, all, each)

/// Throws `invalid_request` if a sandbox's variables or metadata have grown too large.
void check_env_size(const Environment& env, const std::string& field);
void check_metadata_size(const json::object& metadata, const std::string& field);

BERTH_ENUM(OperationState, queued, running, succeeded, failed)

struct OperationInput {
    SnapshotId snapshot;        ///< The one to take, or to create from.
    std::string snapshot_name;  ///< The id or label to roll back to.
    SnapshotType type = SnapshotType::full;
    std::optional<std::string> label;
    bool restart = false;
    bool restore_memory = true;
    bool revert_volumes = false;  ///< A rollback may discard what has been written to them.
    bool must_sync = false;       ///< This stop is for a delete, which must not follow an unclean one.
    std::int64_t count = 1;
    std::optional<ForkPatches> children;
    std::optional<Millis> term;  ///< Given by E2B's API, for a fork's children or a sandbox that wakes.
    SandboxPatch patch;
    bool automatic = false;
    bool moving = false;      ///< It is part of a drain, or is `for_memory`.
    bool for_memory = false;  ///< This suspend frees memory on a worker that is short of it.
    std::string actor;        ///< The key that asked for it.
    Cause cause;
};
BERTH_RECORD(OperationInput, snapshot, snapshot_name, type, label, restart, restore_memory, revert_volumes, must_sync,
             count, children, term, patch, automatic, moving, for_memory, actor, cause)

struct OperationResult {
    State state = State::running;
    std::vector<SandboxId> children;
    bool pooled = false;
    std::optional<std::int64_t> pause_micros;  ///< How long a snapshot held the guest still.
};
BERTH_RECORD(OperationResult, state, children, pooled, pause_micros)

/// A sandbox has come to show another state.
struct StateChange {
    std::int64_t sequence = 0;
    Timestamp time = 0;
    SandboxId sandbox;
    std::string state;
    std::string previous;  ///< Empty for a new sandbox.
    std::string note;
};
BERTH_RECORD(StateChange, sequence, time, sandbox, state, previous, note)

struct OperationEvent {
    std::string type;
    Timestamp at = 0;
};
BERTH_RECORD(OperationEvent, type, at)

/// What an operation on a volume did. It has ended by the time that it is stored.
struct VolumeChange {
    VolumeId id;
    std::string kind;
};
BERTH_RECORD(VolumeChange, id, kind)

/// A VM that an operation has given a network before its commit.
struct ExposedVm {
    std::string node;
    VmId vm;
};
BERTH_RECORD(ExposedVm, node, vm)

struct Operation {
    OperationId id;
    std::string org;
    std::string scope = "/";
    SandboxId sandbox;
    std::optional<VolumeChange> volume;  ///< In place of a sandbox.
    Action action = Action::create;
    OperationInput input;
    OperationState state = OperationState::queued;
    std::optional<OperationResult> result;  ///< Set at the commit point, after which only cleaning up remains.
    std::optional<ExposedVm> exposed;       ///< Whoever runs the operation again ends this VM first.
    std::optional<Failure> failure;
    std::vector<OperationEvent> events;
    Timestamp created_at = 0;
    std::optional<Timestamp> started_at;
    Timestamp updated_at = 0;

    bool finished() const { return state != OperationState::queued && state != OperationState::running; }

    /// Once it runs: whether an earlier run was cut short.
    bool was_requeued() const { return events.size() > 2; }

    /// Moves to `next` and records the event.
    void advance(OperationState next, Timestamp time);
};
BERTH_RECORD(Operation, id, org, scope, sandbox, volume, action, input, state, result, exposed, failure, events,
             created_at, started_at, updated_at)

BERTH_ENUM(SnapshotState, creating, ready, failed)

struct Snapshot {
    SnapshotId id;
    std::string org;
    std::string scope = "/";
    SandboxId sandbox;
    SnapshotType type = SnapshotType::full;
    SnapshotState state = SnapshotState::creating;
    std::optional<std::string> label;
    bool periodic = false;
    std::string sandbox_name;
    bool was_labelled = false;
    std::optional<std::int64_t> memory_bytes;  ///< The memory that it does not share with the one before.
    std::optional<std::string> failure;
    Shape shape;
    std::string template_ref;
    std::string template_digest;
    Environment env;
    std::vector<SandboxId> ancestors;  ///< Its sandbox's.
    TemplateConfig config;
    std::optional<Restrictions> restrictions;  ///< Absent: those that its sandbox has now, if that exists.
    bool has_volumes = false;
    Placement placement;
    Timestamp created_at = 0;

    /// Throws `failed_precondition`.
    void require_ready() const;

    /// A periodic one that has never had a label is part of its sandbox's charge.
    Charge charge() const;
};
BERTH_RECORD(Snapshot, id, org, scope, sandbox, type, state, label, periodic, sandbox_name, was_labelled, memory_bytes,
             failure, shape, template_ref, template_digest, env, ancestors, config, restrictions, has_volumes,
             placement, created_at)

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

    Charge charge() const { return Charge().plus(Charge::of_vm(shape), enabled ? std::max(target, ceiling) : 0); }
};
BERTH_RECORD(WarmPool, id, org, template_name, pinned_digest, shape, target, ceiling, retain_releases, refill_per_tick,
             max_warming, enabled, created_at)

}  // namespace berth
