// What the local worker does with disks, volumes and snapshots.
#include "storage/reflink.hpp"
#include "worker/local/local_worker.hpp"

namespace berth::worker {
namespace {

constexpr auto replay_delay = 50ms;
constexpr auto unshare_delay = 250ms;

}  // namespace

Task<> LocalWorker::unpack_disk(VmId vm, SnapshotId snapshot, std::int64_t disk_mib, bool with_volumes) {
    co_await threads_.run([&, files = files_of(vm), source = files_of(snapshot)] {
        source.verify_disk(disk_mib);
        if (with_volumes) source.verify(SnapshotType::disk);
        std::filesystem::create_directory(files.directory);
        storage::reflink(source.disk(), files.disk());
        if (with_volumes) storage::copy_volumes(source.directory(), files.directory);
        files.make_disk_durable();
    });
}

Task<> LocalWorker::make_disk(VmId vm, std::int64_t disk_mib, Content content) {
    co_await threads_.run([&, files = files_of(vm)] {
        std::filesystem::create_directory(files.directory);
        if (content == Content::nothing) return storage::format_disk(files.disk(), disk_mib);
        if (content == Content::base) return copy_template_disk(bases_->base().disk, files.disk(), disk_mib);
        const Path image = cached_built_in_disk(options_.runtimes.cache_dir, name_of(content));
        storage::copy_sparse(image, files.disk(), 0600,
                             [&](std::int64_t bytes) { pool_.require(bytes, "the template " + name_of(content)); });
        std::filesystem::resize_file(files.disk(), std::max<std::uintmax_t>(disk_mib * mib, file_size(image)));
    });
}

Task<> LocalWorker::give_volumes(VmId vm, std::vector<VolumeMount> mounts) {
    if (mounts.empty()) co_return;
    co_await threads_.run([&, files = files_of(vm)] {
        std::filesystem::create_directory(files.directory);
        for (std::size_t i = 0; i < mounts.size(); ++i) {
            const Path copy = storage::volume_in(files.directory, i);
            if (mounts[i].content.empty()) {
                storage::format_disk(copy, mounts[i].size_mib);
                continue;
            }
            const storage::SnapshotFiles content = files_of(mounts[i].content);
            content.verify(SnapshotType::disk);
            storage::reflink(content.disk(), copy);
            std::filesystem::resize_file(copy, mounts[i].size_mib * mib);
        }
    });
}

Task<bool> LocalWorker::keep_volume(VmId vm, SnapshotId saved, std::int64_t index, SnapshotId to) {
    const Path source = storage::volume_in(vm.empty() ? files_of(saved).directory() : files_of(vm).directory, index);
    co_return co_await threads_.run([&, target = files_of(to)] {
        if (!vm.empty() && !std::filesystem::exists(source.parent_path())) return false;
        target.begin();
        storage::reflink(source, target.disk());
        target.seal({.shape = {.disk_mib = static_cast<std::int64_t>(std::filesystem::file_size(source)) / mib}}, "");
        target.make_durable();
        return true;
    });
}

Task<std::string> LocalWorker::warm_release(Release release) {
    co_return (co_await bases_->acquire(release, release.shape, 0)).without_service;
}

Task<> LocalWorker::forget_release(std::string digest) {
    co_await bases_->drop_release(std::move(digest));
    loaded_standbys_.drop_stale();
}

/// This and the next leave a moment to the reply, and to what the client does next.
Task<> LocalWorker::settle_soon(std::shared_ptr<Machine> machine, bool has_forked) {
    co_await sleep_for(has_forked ? unshare_delay : replay_delay);
    // Whoever next needs the snapshot or the baseline tries again, and can report why not.
    co_await attempt(has_forked ? machine->unshare_baseline() : machine->settle_snapshot());
}

Task<> LocalWorker::replay_soon(SnapshotId snapshot) {
    co_await sleep_for(replay_delay);
    co_await attempt(threads_.run([&] { files_of(snapshot).replay_journal(); }));
}

Task<SnapshotResult> LocalWorker::snapshot(SnapshotRequest request) {
    const storage::SnapshotFiles target = files_of(request.id);
    if (request.type == SnapshotType::full || machines_.contains(request.vm)) {
        const std::shared_ptr<Machine> machine = live(request.vm);
        const SnapshotResult result = co_await machine->snapshot(target, request);
        if (request.leave_paused) last_saved_[request.vm] = request.id;
        if (request.type == SnapshotType::full && !request.leave_paused)
            replays_.spawn("prepare the next snapshot", settle_soon(machine, !request.durable));
        co_return result;
    }
    co_await threads_.run([&, files = files_of(request.vm)] {
        target.begin();
        files.copy_disks_to(target, request.with_volumes);
        target.seal({.type = SnapshotType::disk, .shape = request.shape}, "");
        target.make_durable();
    });
    co_return SnapshotResult{};
}

Task<> LocalWorker::copy_snapshot(SnapshotId from, SnapshotId to, SnapshotType type) {
    co_await threads_.run([&] {
        files_of(from).link_to(files_of(to), type);
        files_of(to).make_durable();
    });
}

Task<bool> LocalWorker::has_snapshot(SnapshotId snapshot) {
    co_return co_await threads_.run([&] { return files_of(snapshot).is_sealed(); });
}

Task<> LocalWorker::remove_snapshot(SnapshotId snapshot) {
    if (!snapshot.empty()) co_await threads_.run([&] { files_of(snapshot).remove(); });
}

}  // namespace berth::worker
