// What the local worker does with the object store.
#include <sys/stat.h>

#include "worker/local/local_worker.hpp"

namespace berth::worker {

Task<> LocalWorker::upload_snapshot(TenantPrefix prefix, SnapshotId snapshot) {
    co_await transfers_.run([&] { options_.objects->upload(prefix, snapshot, files_of(snapshot)); });
}

Task<> LocalWorker::download_snapshot(TenantPrefix prefix, SnapshotId snapshot) {
    const Path place = files_of(snapshot).directory();
    if (co_await has_snapshot(snapshot)) co_return;
    co_await transfers_.run([&] {
        const storage::SnapshotFiles partial(transit() / snapshot.str());
        const ScopeExit discard([&] {
            std::error_code ignored;
            std::filesystem::remove_all(partial.directory(), ignored);
        });
        options_.objects->download(prefix, snapshot, partial, [&](std::int64_t bytes) {
            pool_.require(bytes, "a snapshot from the object store");
        });
        partial.make_durable();
        files_of(snapshot).remove();
        std::filesystem::rename(partial.directory(), place);
    });
}

Task<std::map<SnapshotId, std::int64_t>> LocalWorker::snapshot_sizes() {
    std::map<SnapshotId, std::int64_t> sizes;
    for (const SnapshotId& snapshot : (co_await inventory()).snapshots) sizes[snapshot] = 0;
    co_await threads_.run([&] {
        for (auto& [snapshot, bytes] : sizes) {
            const Path directory = files_of(snapshot).directory();
            for (const std::string& name : list_directory(directory)) {
                struct stat status{};
                if (::stat((directory / name).c_str(), &status) == 0) bytes += status.st_blocks * 512;
            }
        }
    });
    co_return sizes;
}

Task<> LocalWorker::evict_snapshot(SnapshotId snapshot) {
    co_await threads_.run([&] {
        const storage::SnapshotFiles doomed(transit() / snapshot.str());
        std::error_code missing;
        std::filesystem::rename(files_of(snapshot).directory(), doomed.directory(), missing);
        sync_path(transit());
        doomed.remove();
    });
}

}  // namespace berth::worker
