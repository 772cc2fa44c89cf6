// A worker as one replica knows it: its row, its connection, and this replica's jobs on it.
#pragma once

#include <set>

#include "cluster/calls.hpp"
#include "cluster/replica_lease.hpp"

namespace berth::cluster {

struct WorkerNode {
    WorkerNode(const ReplicaLease& own, const TimeSource& time) : lease(own), clock(time) {}

    const ReplicaLease& lease;
    const TimeSource& clock;
    Node row;  ///< A moment old.
    std::shared_ptr<Connection> connection;
    Status status;
    std::shared_ptr<const worker::NodeInfo> info;  ///< Null until it can start VMs.
    std::set<SnapshotId> cached;                   ///< The snapshots that it has used last.
    Signal changed;

    bool inspection_wanted = false;
    std::int64_t inspected_token = 0;  ///< The fencing token under which an inspection last ended.

    std::int64_t last_job = 0;
    std::set<std::int64_t> jobs;

    /// The sandboxes and builds that a job has there, whether or not a row says so.
    std::multimap<SandboxId, EffectivePolicy> vouched;

    bool linked() const { return connection && !connection->closed() && status.fencing_token != 0 && !row.lost; }
    bool ready() const { return linked() && info; }

    // The worker keeps the ledger of its memory. A booking covers a VM only until the worker's status counts it.
    std::int64_t free_mib() const { return status.memory_mib - status.committed_mib - booked_mib_; }

    void book(const VmId& vm, std::int64_t memory_mib) {
        booked_mib_ += memory_mib - std::exchange(bookings_[vm], memory_mib);
    }

    void unbook(const VmId& vm) {
        if (const auto booking = bookings_.extract(vm)) booked_mib_ -= booking.mapped();
    }

private:
    std::map<VmId, std::int64_t> bookings_;
    std::int64_t booked_mib_ = 0;
};

}  // namespace berth::cluster
