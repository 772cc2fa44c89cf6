// What a node agent asks of its host. The arguments and results of the calls that it passes on are plain data or
// streams.
//
// A worker knows VMs and snapshots, not sandboxes. It removes nothing unasked: the store says what is still wanted.
// The caller makes one lifecycle call at a time for each VM, and may repeat any after a crash.
#pragma once

#include "channel/stream.hpp"
#include "model/sandbox/sandbox.hpp"
#include "model/templates/shared_base.hpp"
#include "network/options.hpp"

namespace berth::worker {

struct NodeInfo {
    Placement placement;
    Release base;
    std::vector<RuntimeInfo> runtimes;  ///< All whose memory it can restore.
    bool has_packs = false;             ///< A worker of version 0.1.0 stores an object for each chunk.
    std::int64_t cores = 0;
};
BERTH_RECORD(NodeInfo, placement, base, runtimes, has_packs, cores)

/// With what a VMM uses besides the guest's memory. An emulator also keeps up to 128 MiB of translated code.
inline std::int64_t memory_cost(const Shape& shape, const Placement& placement) {
    return shape.memory_mib + (placement.accelerator == "kvm" ? 64 : 160);
}

BERTH_ENUM(Content, nothing, base, interpreter, docker, desktop)

struct Inventory {
    std::vector<VmId> disks;
    std::vector<VmId> alive;  ///< Left running by an earlier server.
    std::vector<SnapshotId> snapshots;
};

struct StartRequest {
    VmId vm;
    Shape shape;
    SnapshotId snapshot;  ///< Empty: the base snapshot of `release`, with the volumes that the VM has been given.
    Release release;
    std::optional<channel::Identity> identity;  ///< Absent: the guest keeps the one that it has.
    bool spare = false;                         ///< For a pool. Until it is assigned, it gives way to any other.
};
BERTH_RECORD(StartRequest, vm, shape, snapshot, release, identity, spare)

struct SnapshotRequest {
    VmId vm;
    SnapshotId id;
    SnapshotType type = SnapshotType::full;
    Shape shape;
    bool leave_paused = false;  ///< If it succeeds.
    bool durable = true;
    bool with_volumes = true;
};
BERTH_RECORD(SnapshotRequest, vm, id, type, shape, leave_paused, durable, with_volumes)

struct SnapshotResult {
    std::int64_t memory_bytes = 0;
    std::int64_t pause_micros = 0;
};
BERTH_RECORD(SnapshotResult, memory_bytes, pause_micros)

/// Of a snapshot, to or from the object store.
struct Transfer {
    TenantPrefix prefix;
    SnapshotId snapshot;
    std::string index;                 ///< Its name. A snapshot that version 0.1.0 has stored has none.
    std::vector<std::string> parents;  ///< The indexes whose chunks an upload may name.

    // What may hold much the same, if the worker has it: these, the likeliest first, and a base snapshot.
    std::vector<SnapshotId> relatives;
    std::string template_digest;
    Shape shape;
};
BERTH_RECORD(Transfer, prefix, snapshot, index, parents, relatives, template_digest, shape)

/// Where the workers of a cluster agree on `base`. A recipe is a name for all that goes into a build of it.
class BaseRegistry {
public:
    virtual ~BaseRegistry() = default;

    virtual Task<BaseOffer> claim_base(std::string recipe) = 0;

    /// The next claim says whether it counts.
    virtual Task<> publish_base(std::string recipe, SharedBase base) = 0;
};

class Worker {
public:
    virtual ~Worker() = default;

    /// Starts a new VM from a full snapshot, under the runtime that saved it, and returns once its guest is ready.
    /// Leaves nothing if it fails.
    virtual Task<Placement> start(StartRequest request) = 0;

    /// Gives a new, stopped VM the disk of a snapshot.
    virtual Task<> unpack_disk(VmId vm, SnapshotId snapshot, std::int64_t disk_mib, bool with_volumes) = 0;

    /// Gives a new, stopped VM a new disk. The files of a built-in template other than `base` take minutes the first
    /// time.
    virtual Task<> make_disk(VmId vm, std::int64_t disk_mib, Content content) = 0;

    /// Gives a VM that has yet to start its own copy of each.
    virtual Task<> give_volumes(VmId vm, std::vector<VolumeMount> mounts) = 0;

    /// Makes a disk snapshot of a volume: that of a VM which is stopped or has synced, or else that in `saved`. False
    /// if the worker has nothing of the VM.
    virtual Task<bool> keep_volume(VmId vm, SnapshotId saved, std::int64_t index, SnapshotId to) = 0;

    /// Makes a release's base snapshot for its own shape. If its service is not in that, it returns why.
    virtual Task<std::string> warm_release(Release release) = 0;

    /// Drops all of a release's base snapshots.
    virtual Task<> forget_release(std::string digest) = 0;

    /// Boots a stopped VM from its disk.
    virtual Task<> boot(VmId vm, Shape shape, channel::Identity identity) = 0;

    /// Gives a running VM a new identity, clock and entropy.
    virtual Task<> assign(VmId vm, channel::Identity identity) = 0;

    /// A VM that has started has no network until this. On return no flow is left that the policy forbids.
    virtual Task<> apply_policy(VmId vm, EffectivePolicy effective) = 0;

    virtual Task<> pause(VmId vm) = 0;
    virtual Task<> resume(VmId vm) = 0;

    /// Has the guest end its processes and sync its disk. Throws unless it has. The VMM runs on.
    virtual Task<> shut_down(VmId vm) = 0;

    /// Ends the VMM, if there is one, and keeps the disk.
    virtual Task<> stop(VmId vm) = 0;
    virtual Task<> destroy(VmId vm) = 0;

    /// If it fails, the VM goes on as before. A stopped VM has only a disk to take.
    virtual Task<SnapshotResult> snapshot(SnapshotRequest request) = 0;
    virtual Task<> copy_snapshot(SnapshotId from, SnapshotId to, SnapshotType type) = 0;
    virtual Task<> remove_snapshot(SnapshotId snapshot) = 0;
    virtual Task<bool> has_snapshot(SnapshotId snapshot) = 0;

    // These need an object store.
    virtual Task<> upload_snapshot(Transfer transfer) = 0;
    /// Does nothing if the worker has it.
    virtual Task<> download_snapshot(Transfer transfer) = 0;

    /// Throws `channel_lost` if the VM is not alive.
    virtual Task<std::unique_ptr<channel::Stream>> open(VmId vm, channel::Request request) = 0;

    virtual Task<Stats> stats(VmId vm) = 0;

    /// That of a VM which is alive, or has died by itself. Empty for any other.
    virtual Task<ConsoleTail> console(VmId vm) = 0;

    /// When the workload last used the CPU at all, and when it last used more than a trickle.
    struct Busy {
        Timestamp worked_at = 0;
        Timestamp busy_at = 0;
    };
    virtual Task<Busy> last_busy(VmId vm) = 0;

    /// Told when a VM has died by itself. Its disk remains.
    using FailureHandler = std::function<void(const VmId&, const std::string& why)>;

    virtual void on_failure(FailureHandler handler) = 0;

    /// `handler` is told when `lacks_room`, `stalled_vms` or `dispensable_vms` may have changed.
    virtual void on_room_change(std::function<void()> handler) = 0;
    virtual void use_services(network::ControlServices& services) = 0;

    /// Builds what is missing, until the template `base` can start. `progress` gets a line for each step. A single
    /// server has no `registry`.
    virtual Task<NodeInfo> prepare(std::function<void(std::string)> progress, BaseRegistry* registry) = 0;

    virtual Task<Inventory> inventory() = 0;

    /// Takes over a VM that an earlier server left, and makes it run or pause. False if it is no longer alive.
    virtual Task<bool> adopt(VmId vm, bool paused) = 0;

    /// The memory that the host can give to VMs, and whether it has that and disk space for one more right now.
    virtual std::int64_t memory_mib() const = 0;
    virtual std::optional<Error> lacks_room() const = 0;
    bool disk_is_full() const {
        const std::optional<Error> lack = lacks_room();
        return lack && lack->is(Reason::disk_full);
    }

    /// Those that wait for room in the pool.
    virtual std::vector<VmId> stalled_vms() const = 0;

    /// While the host stays short of memory: some idle VMs, those that would free the most first.
    virtual std::vector<VmId> dispensable_vms() const = 0;

    /// The bytes that each snapshot would take if it shared none.
    virtual Task<std::map<SnapshotId, std::int64_t>> snapshot_sizes() = 0;
    /// Like `remove_snapshot`, but a crash leaves all of it or nothing.
    virtual Task<> evict_snapshot(SnapshotId snapshot) = 0;

    /// No gateway lets anything out after this. Once it is set in the past, each VM also needs its policy again.
    virtual void lease_until(Deadline end) = 0;

    /// Lets go of the VMs, which run on, and ends every stream.
    virtual void detach() = 0;
};
BERTH_RECORD(Worker::Busy, worked_at, busy_at)

}  // namespace berth::worker
