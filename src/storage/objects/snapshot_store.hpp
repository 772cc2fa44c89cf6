// Snapshots in the object store. Each is an index of its files' chunks, and is there once that is.
#pragma once

#include "storage/objects/chunks.hpp"
#include "storage/objects/snapshot_catalog.hpp"
#include "storage/snapshot.hpp"

namespace berth::storage {

/// Its calls block, and are safe from any thread.
class SnapshotStore final : public SnapshotCatalog {
public:
    explicit SnapshotStore(std::unique_ptr<Bucket> bucket) : bucket_(std::move(bucket)) {}

    void upload(const TenantPrefix& prefix, const SnapshotId& id, const SnapshotFiles& files);

    /// `make_room` is told how many bytes will be written.
    void download(const TenantPrefix& prefix, const SnapshotId& id, const SnapshotFiles& files,
                  const std::function<void(std::int64_t)>& make_room);

    std::vector<SnapshotId> list(const TenantPrefix& prefix) override;
    bool collect(const TenantPrefix& prefix, const std::vector<SnapshotId>& unwanted) override;
    Survey survey(const TenantPrefix& prefix, const std::vector<SnapshotId>& unwanted,
                  std::set<SnapshotId> settled) override;
    bool remove_garbage(const TenantPrefix& prefix, Survey survey, Deadline deadline) override;
    Bucket& bucket() override { return *bucket_; }

private:
    std::set<std::string> chunks_in_use(const TenantPrefix& prefix, const std::set<SnapshotId>& passed_over = {});
    Chunks& chunks_of(const TenantPrefix& prefix);
    std::vector<FileIndex> read_index(const TenantPrefix& prefix, const SnapshotId& id);

    std::unique_ptr<Bucket> bucket_;
    std::mutex mutex_;
    std::map<std::string, Chunks> prefixes_;
};

}  // namespace berth::storage
