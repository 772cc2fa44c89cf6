// A VM that a build works in. No row names it, so after a crash it is an orphan.
#pragma once

#include "channel/conduit.hpp"
#include "channel/file_messages.hpp"
#include "control/builds/turn.hpp"
#include "control/storage/snapshot_repository.hpp"

namespace berth::control {

/// What the parts of one build share.
struct BuildJob {
    Context& context;
    WorkerRef worker;  ///< The whole build runs on one.
    Fleet& fleet;
    SnapshotRepository& snapshots;
    Progress& progress;
    BuildTurn& turn;
    EffectivePolicy effective;
};

// A step's mounts are on drives of their own, since a layer's free blocks would keep what it has deleted.
inline std::string sources_drive() { return std::string(channel::step_drives) + "sources"; }
inline std::string caches_drive() { return std::string(channel::step_drives) + "caches"; }
constexpr std::int64_t step_drive_mib = 16 * kib;

class BuildVm {
public:
    explicit BuildVm(BuildJob& job) : job_(job) {}

    // Each replaces the VM. These two leave it stopped.
    Task<> make_disk(std::int64_t disk_mib, worker::Content content);
    Task<> take_disk(const Layer& layer);
    /// A sandbox of the template `base`.
    Task<> start_base();

    Task<> boot(Shape shape);

    /// Runs on this layer, and does nothing if it does already.
    Task<> enter(const Layer& layer, Shape shape);

    /// Likewise, and with the drives for mounts. That for caches is a copy of `caches`, or empty.
    Task<> enter_with_drives(const Layer& layer, Shape shape, SnapshotId caches);

    /// The drive for caches as it is now. The caller owns the snapshot.
    Task<SnapshotId> save_caches();

    /// The disk as it is now. The caller owns the snapshot.
    Task<Layer> save();

    /// Always call it.
    Task<> close();

    bool running() const { return running_; }

    /// To all its drives, for the last layer that it has saved.
    std::int64_t last_written_mib() const { return last_written_mib_; }

    /// Logs its output, and ends all that it leaves running. Throws unless it exits with 0 or `tolerated`, and returns
    /// which.
    Task<int> run(Command command, int tolerated = 0);

    Task<> call(channel::Call which, json::value arguments = nullptr);
    Task<> apply_policy(EffectivePolicy effective) { return job_.worker->apply_policy(vm_, std::move(effective)); }

    Task<channel::Conduit> open(channel::Call which, const channel::FileCall& call);
    Task<> make_directory(channel::FileCall call);
    Task<> write_file(std::string path, std::string_view content, std::uint32_t mode);
    Task<> unpack(const channel::FileCall& call, const Fd& tar, Threads& threads);

    /// These wait for as long as the build may go on.
    Task<channel::Frame> next(channel::Conduit& conduit);
    Task<bool> write(channel::Conduit& conduit, std::string_view bytes);
    Task<> finish(channel::Conduit& conduit);

private:
    Task<> check();
    Task<> renew(std::int64_t disk_mib);
    Task<> admit(const Shape& shape);

    BuildJob& job_;
    VmId vm_;
    Shape shape_;
    ScopeExit booked_;
    bool is_built_in_ = false;  ///< Its disk is a copy of one that the host keeps anyway.
    std::int64_t written_ = 0;  ///< By its VMM, up to the last layer.
    std::int64_t last_written_mib_ = 0;
    bool running_ = false;
    SnapshotId at_;                     ///< The layer that its disk equals.
    std::optional<SnapshotId> caches_;  ///< What its drive for caches equals, if it has one.
};

}  // namespace berth::control
