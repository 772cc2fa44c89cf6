// Snapshots in the object store. Each is an index of its files' chunks, and is there once that is.
#pragma once

#include "storage/objects/chunks.hpp"
#include "storage/snapshot.hpp"

namespace berth::storage {

/// Its calls block, and are safe from any thread.
class SnapshotStore {
public:
    explicit SnapshotStore(std::unique_ptr<Bucket> bucket) : bucket_(std::move(bucket)) {}

    void upload(const Shelf& shelf, const SnapshotId& id, const SnapshotFiles& files);

    /// `make_room` is told how many bytes will be written.
    void download(const Shelf& shelf, const SnapshotId& id, const SnapshotFiles& files,
                  const std::function<void(std::int64_t)>& make_room);

    std::vector<SnapshotId> list(const Shelf& shelf);

    /// Removes these, and then the chunks that no other snapshot has. False if an upload kept it from some. One call at
    /// a time for each shelf.
    bool collect(const Shelf& shelf, const std::vector<SnapshotId>& unwanted);

    /// The chunks that no snapshot had, and the snapshots that cannot have changed since.
    struct Survey {
        std::set<std::string> garbage;
        std::set<SnapshotId> settled;
    };

    // `collect` in two steps, for a shelf that other processes write to. None may upload during the second, which
    // returns false if it met the deadline.
    Survey survey(const Shelf& shelf, const std::vector<SnapshotId>& unwanted, std::set<SnapshotId> settled);
    bool remove_garbage(const Shelf& shelf, Survey survey, Deadline deadline);

    Bucket& bucket() { return *bucket_; }

private:
    std::set<std::string> chunks_in_use(const Shelf& shelf, const std::set<SnapshotId>& passed_over = {});
    Chunks& chunks_of(const Shelf& shelf);
    std::vector<FileIndex> read_index(const Shelf& shelf, const SnapshotId& id);

    std::unique_ptr<Bucket> bucket_;
    std::mutex mutex_;
    std::map<std::string, Chunks> shelves_;
};

}  // namespace berth::storage
