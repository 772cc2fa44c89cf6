// A worker as one replica knows it: its row, its connection, and this replica's jobs on it.
#pragma once

#include <set>

#include "cluster/messages.hpp"
#include "cluster/tenure.hpp"
#include "cluster/wire.hpp"

namespace berth::cluster {

struct RemoteNode {
    explicit RemoteNode(const Tenure& own) : tenure(own) {}

    const Tenure& tenure;
    Node row;  ///< A moment old.
    std::shared_ptr<Wire> wire;
    Status status;
    std::shared_ptr<const worker::NodeInfo> info;
    std::set<SnapshotId> cached;  ///< The snapshots that it has used last.
    Signal changed;

    std::int64_t last_job = 0;
    std::set<std::int64_t> jobs;
    std::int64_t booked_mib = 0;  ///< For VMs that its status does not show yet.

    /// The sandboxes and builds that a job has there, whether or not a row says so.
    std::multimap<SandboxId, Grant> guests;

    bool linked() const { return wire && !wire->closed() && status.epoch != 0 && !row.lost; }
    bool ready() const { return linked() && info; }
    std::int64_t free_mib() const { return status.memory_mib - status.committed_mib - booked_mib; }
};

}  // namespace berth::cluster
