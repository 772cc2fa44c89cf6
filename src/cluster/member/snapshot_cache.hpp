// A worker's snapshots, in a cluster. All that a row names is in the object store, so any that no job uses may go.
#pragma once

#include "cluster/member/jobs.hpp"

namespace berth::cluster {

class SnapshotCache {
public:
    SnapshotCache(worker::HostWorker& worker, Jobs& jobs, std::int64_t limit)
        : worker_(worker), jobs_(jobs), limit_(limit) {}

    void touch(const SnapshotId& id);

    /// It goes as soon as no job uses it, unless one takes it up again.
    void drop(const SnapshotId& id);

    /// Call it often. It does nothing unless something has changed.
    Task<> trim();

    /// Those that were used last.
    std::vector<SnapshotId> recent() const;

private:
    worker::HostWorker& worker_;
    Jobs& jobs_;
    std::int64_t limit_;
    std::map<SnapshotId, Timestamp> used_at_;
    Deadline trim_at_;
};

}  // namespace berth::cluster
