// What the control plane asks of a node. Arguments and results are plain data or streams, so a node can be remote.
//
// A worker knows VMs and snapshots, not sandboxes. It removes nothing unasked: the store says what is still wanted.
// The caller makes one lifecycle call at a time for each VM, and may repeat any after a crash.
#pragma once

#include "channel/stream.hpp"
#include "model/sandbox.hpp"
#include "network/options.hpp"

namespace berth::worker {

/// For a caller that needs only to know whether it failed.
template <class T>
Task<> discard(Task<T> task) {
    co_await std::move(task);
}

struct NodeInfo {
    Placement placement;
    std::vector<Release> releases;
};

struct Inventory {
    std::vector<VmId> disks;
    std::vector<VmId> alive;  ///< Left running by an earlier server.
    std::vector<SnapshotId> snapshots;
};

struct StartRequest {
    VmId vm;
    Shape shape;
    SnapshotId snapshot;  ///< Empty: the base snapshot of the template.
    std::string template_digest;
    std::optional<channel::Identity> identity;  ///< Absent: the guest keeps the one that it has.
};

struct SnapshotRequest {
    VmId vm;
    SnapshotId id;
    SnapshotType type = SnapshotType::full;
    Shape shape;
    bool leave_paused = false;  ///< If it succeeds.
    bool durable = true;
};

struct SnapshotResult {
    std::int64_t memory_bytes = 0;
    std::int64_t pause_micros = 0;
};

class Worker {
public:
    /// Told when a VM has died by itself. Its disk remains.
    using FailureHandler = std::function<void(const VmId&, const std::string& why)>;

    virtual ~Worker() = default;

    virtual void on_failure(FailureHandler handler) = 0;
    virtual void use_services(network::ControlServices& services) = 0;

    /// Builds what is missing, until the template `base` can start. `progress` gets a line for each step.
    virtual Task<NodeInfo> prepare(std::function<void(std::string)> progress) = 0;

    virtual Task<Inventory> inventory() = 0;

    /// Takes over a VM that an earlier server left, and makes it run or pause. False if it is no longer alive.
    virtual Task<bool> adopt(VmId vm, bool paused) = 0;

    /// The memory that the host can give to VMs, and whether it has that and disk space for one more right now.
    virtual std::int64_t memory_mib() const = 0;
    virtual std::optional<Error> lacks_room() const = 0;

    /// Starts a new VM from a full snapshot, under the runtime that saved it, and returns once its guest is ready.
    /// Leaves nothing if it fails.
    virtual Task<Placement> start(StartRequest request) = 0;

    /// Gives a new, stopped VM the disk of a snapshot.
    virtual Task<> unpack_disk(VmId vm, SnapshotId snapshot, std::int64_t disk_mib) = 0;

    /// Boots a stopped VM from its disk.
    virtual Task<> boot(VmId vm, Shape shape, channel::Identity identity) = 0;

    /// Gives a running VM a new identity, clock and entropy.
    virtual Task<> assign(VmId vm, channel::Identity identity) = 0;

    /// A VM that has started has no network until this. On return no flow is left that `grant` forbids.
    virtual Task<> govern(VmId vm, Grant grant) = 0;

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

    /// Throws `channel_lost` if the VM is not alive.
    virtual Task<std::unique_ptr<channel::Stream>> open(VmId vm, channel::Request request) = 0;

    virtual Task<Stats> stats(VmId vm) = 0;

    /// When the workload last used the CPU at all, and when it last used more than a trickle.
    struct Busy {
        Timestamp worked_at = 0;
        Timestamp busy_at = 0;
    };
    virtual Task<Busy> last_busy(VmId vm) = 0;

    /// Lets go of the VMs, which run on, and ends every stream.
    virtual void detach() = 0;
};

}  // namespace berth::worker
