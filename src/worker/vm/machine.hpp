// The owner of one live VM: its VMM, its channel, its network and the watch on them.
#pragma once

#include "channel/link.hpp"
#include "network/supervisor.hpp"
#include "storage/pool.hpp"
#include "storage/snapshot.hpp"
#include "vmm/runtime.hpp"
#include "worker/vm/write_meter.hpp"
#include "worker/worker.hpp"

namespace berth::worker {

struct MachineContext {
    Executor executor;
    TaskGroup& tasks;
    Threads& threads;
    storage::Pool& pool;
    const Cgroups& cgroups;
    network::Networks& networks;
    Millis guest_timeout;
    std::set<VmId>& own_vms;  ///< Those that the worker runs for itself, and that no caller knows of.
};

/// A VM's directory in the pool. Only the disk and the volumes matter once the VMM has ended.
struct MachineFiles {
    Path directory;

    Path disk() const { return directory / "disk"; }

    /// A link to the latest memory file: the one that the VM started from, then that of its last full snapshot.
    Path memory() const { return directory / "memory"; }

    /// The runtime that started the VM, which may be older than the one installed.
    Path runtime() const { return directory / "runtime.json"; }

    /// What the console held when the VM died.
    Path last_console() const { return directory / "console.json"; }

    /// If the VMM was started ahead: the id that it had then.
    Path first_id() const { return directory / "first-id"; }

    // These block.
    /// The id that names the VMM's cgroup.
    VmId cgroup() const;
    void make_disk_durable() const;
    void copy_disks_to(const storage::SnapshotFiles& target, bool with_volumes) const;
    /// Removes all but the disk and the volumes.
    void clear_run() const;
};

Error waiting_for_space();

/// Gives `spec` a network namespace and a cgroup, and returns the former.
Task<network::Namespace> house(MachineContext context, vmm::VmSpec& spec);

/// Shared by its worker, its watching task and the calls under way.
class Machine : public std::enable_shared_from_this<Machine> {
public:
    /// Without `space`, the network is the one that the VMM is in.
    Machine(MachineContext context, const VmId& id, MachineFiles files, std::unique_ptr<vmm::Vm> vm,
            network::Namespace space = {});

    /// Starts a VMM, and returns once its guest is ready. If that fails, the VMM is gone and the error says why.
    static Task<std::shared_ptr<Machine>> launch(MachineContext context, vmm::Runtime& runtime, vmm::VmSpec spec,
                                                 std::optional<channel::Identity> identity, Millis time_limit);

    /// The rest of that, for a VMM that has just been given its guest.
    Task<> welcome(RuntimeInfo runtime, std::optional<channel::Identity> identity, Millis time_limit);

    /// Has to follow either. A workload with a new identity is frozen until then, or until the first call.
    void let_run();

    /// For a VM that an earlier server left in any state.
    Task<> reconnect(bool paused);

    /// Calls `on_death`, with the VMM gone, if the guest halts, breaks the protocol or stops answering.
    void watch(std::function<void(const std::string& why)> on_death);

    /// Sets the clock and reseeds, and then lets the workload run.
    Task<> refresh(std::optional<channel::Identity> identity);

    /// From now on the guest's wall clock is that much behind.
    Task<> set_clock_back(Millis lag);

    Task<> apply_policy(EffectivePolicy effective) { return network_->apply_policy(std::move(effective)); }

    Task<> pause();
    Task<> resume();
    Task<SnapshotResult> snapshot(storage::SnapshotFiles target, SnapshotRequest request);

    /// Replays the journal of its last snapshot, if that has one, and makes the result its baseline.
    Task<> settle_snapshot();

    /// If others use its baseline, it takes a reflink of that, so that its next fork need not wait for one.
    Task<> unshare_baseline();

    /// Frees the blocks of deleted files, ahead of a snapshot or a rest. It does not fail.
    Task<> trim_for_keeping();

    /// Returns once no trim keeps a filesystem of the guest frozen.
    Task<> end_trim();

    /// Starts to take back what the guest has freed, and if it is idle or the need is `urgent`, its cache.
    void give_back(bool urgent);

    /// Whether it is paused, or has been seen to do no real work for that long.
    bool has_been_idle(Millis time) const { return paused_ || sampled_at_ >= busy_.busy_at + time; }

    /// When a client last made a call on the guest, which one replica may know sooner than another.
    Timestamp used_at() const { return used_at_; }
    pid_t vmm() const { return vm_->process().pid(); }

    /// Asks the guest to end its processes and clean its disk. Throws unless it has.
    Task<> shut_down();
    Task<> kill();
    void detach();

    std::unique_ptr<channel::Stream> open(const channel::Request& request);
    Task<Worker::Busy> last_busy();
    Task<Stats> stats();
    Task<ConsoleTail> console() { return vm_->console(); }

    // `room` is what the pool has left.
    std::int64_t recent_writes(std::int64_t room);
    /// Stalls the guest or lets it go on. With `hold`, it is stalled while others still have room.
    void pace_disk(std::int64_t room, bool hold);

    /// Fails all that waits for the guest.
    void give_up_if_stalled();
    bool stalled() const { return vm_->stalled(); }

private:
    static Task<> keep_watch(std::shared_ptr<Machine> self, std::function<void(const std::string&)> on_death);
    static Task<> connect_or_fail(std::shared_ptr<Machine> self);
    static Task<> thaw(std::shared_ptr<Machine> self);
    static Task<> stall(std::shared_ptr<Machine> self, bool ahead_of_others);
    static Task<> retry_stalled_write(std::shared_ptr<Machine> self);
    void release();
    void make_link();
    Task<> connect(Deadline deadline);
    Task<> insist(Task<> request);
    Task<> first_contact(std::optional<channel::Identity> identity, Deadline deadline);
    Task<> heartbeat();
    Task<> sample_activity(Deadline deadline);
    Task<> send_clock(channel::Resume request, Deadline deadline);
    Task<> freeze();
    static Task<> reclaim(std::shared_ptr<Machine> self, bool urgent);
    Task<> trim(std::int64_t least, Deadline deadline);
    Task<> trim_drive(channel::Trim request, Path file, Deadline deadline);
    Task<> capture(storage::MemoryWriter* memory, std::string& device_state);
    Fd advance_baseline(const Path& memory);
    Task<> take_snapshot(const storage::SnapshotFiles& target, const SnapshotRequest& request, SnapshotResult& result);
    Task<std::string> explain(std::string what);

    MachineContext context_;
    VmId id_;
    MachineFiles files_;
    std::unique_ptr<vmm::Vm> vm_;
    std::shared_ptr<network::Supervisor> network_;
    std::shared_ptr<channel::Link> link_;
    Millis clock_lag_{};
    bool awaits_run_ = false;
    bool paused_ = false;
    WriteMeter writes_;
    bool held_ = false;  ///< It was stalled as a large writer.
    bool shutting_down_ = false;
    std::uint64_t pauses_ = 0;
    bool released_ = false;  ///< Its end is expected.

    struct Journalled {
        storage::SnapshotFiles snapshot;
        storage::MemoryChanges changes;
    };
    std::optional<Journalled> unsettled_;
    Semaphore settling_{1};  ///< For all that uses the baseline.

    Semaphore trimming_{1};
    std::uint64_t trims_ended_ = 0;
    bool reclaiming_ = false;
    Timestamp emptied_at_ = 0;  ///< When it last gave back all that it could.

    std::int64_t cpu_micros_ = 0;
    Timestamp sampled_at_ = now();
    Timestamp used_at_ = 0;
    Worker::Busy busy_{now(), 0};
};

}  // namespace berth::worker
