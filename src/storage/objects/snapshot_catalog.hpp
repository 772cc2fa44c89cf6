// What the control plane does with the object store: it lists snapshots and removes them. Workers move their data.
#pragma once

#include <set>

#include "model/tenant_prefix.hpp"
#include "storage/objects/bucket.hpp"

namespace berth::storage {

/// Its calls block, and are safe from any thread.
class SnapshotCatalog {
public:
    virtual ~SnapshotCatalog() = default;

    virtual std::vector<SnapshotId> list(const TenantPrefix& prefix) = 0;

    /// Removes these, and then the chunks that no other snapshot has. False if an upload kept it from some. One call at
    /// a time for each prefix.
    virtual bool collect(const TenantPrefix& prefix, const std::vector<SnapshotId>& unwanted) = 0;

    /// The chunks that no snapshot had, and the snapshots that cannot have changed since.
    struct Survey {
        std::set<std::string> garbage;
        std::set<SnapshotId> settled;
    };

    // `collect` in two steps, for a prefix that other processes write to. None may upload during the second, which
    // returns false if it met the deadline.
    virtual Survey survey(const TenantPrefix& prefix, const std::vector<SnapshotId>& unwanted,
                          std::set<SnapshotId> settled) = 0;
    virtual bool remove_garbage(const TenantPrefix& prefix, Survey survey, Deadline deadline) = 0;

    virtual Bucket& bucket() = 0;
};

}  // namespace berth::storage
