// A model of the object store. As in the real one, a snapshot is an index of chunks that it may share with others.
#pragma once

#include "storage/objects/snapshot_catalog.hpp"
#include "worker/worker.hpp"
#include "world/world.hpp"

namespace berth::sim {

/// All that a guest holds. Each write of a client puts a new, higher number into all three.
struct Contents {
    std::int64_t disk = 0;
    std::int64_t memory = 0;  ///< 0 after a boot.
    std::int64_t volume = 0;  ///< That of its one volume.
};
BERTH_RECORD(Contents, disk, memory, volume)

struct ModelSnapshot {
    SnapshotType type = SnapshotType::disk;
    Contents contents;
    std::string hostname;
    bool durable = true;

    std::vector<std::string> chunks(const TenantPrefix& prefix) const;
};

class ObjectStore {
public:
    struct Index {
        TenantPrefix prefix;
        ModelSnapshot snapshot;
    };

    explicit ObjectStore(World& world) : world_(world) {}

    std::shared_ptr<storage::SnapshotCatalog> connect(Process& process);

    /// Throws what the real store's client does while that is away.
    void require_reach(const Process& process) const;

    /// Whether its index and all its chunks are there.
    bool has_whole(const SnapshotId& id) const;

    std::map<SnapshotId, Index> indexes;
    std::set<std::string> chunks;
    std::multiset<std::string> being_uploaded;  ///< The chunks that a sweep in the uploader's own process spares.
    Duration out_until{};
    bool changed = false;  ///< Something has been removed since the checks last looked.

private:
    class Catalog;

    World& world_;
};

}  // namespace berth::sim
