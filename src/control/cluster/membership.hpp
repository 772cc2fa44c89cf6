// This replica's lease, and its watch on those of the other replicas and of the workers.
//
// Nobody leads. Whichever replica first sees a lease forfeited says so in the store, and the transaction decides.
#pragma once

#include <atomic>

#include "cluster/replica_lease.hpp"
#include "control/core/context.hpp"

namespace berth::control {

class Membership {
public:
    Membership(Context& context, cluster::ReplicaLease& lease, std::string address, Millis term);

    /// From now on, each of this process's commits fails unless it is still a member. `on_eviction` is called
    /// from within the commit that finds that it is not.
    Task<> enter(std::function<void()> on_eviction);
    Task<> leave();

    Millis interval() const { return renewal_interval(own_.lease); }

    struct View {
        std::vector<Replica> replicas;
        std::vector<Node> nodes;
    };

    /// Renews the lease, and ends those that are forfeited. Call it in each `interval`.
    Task<View> tick(std::map<std::string, PoolCounts> pools);

private:
    Task<> expire(View& view, Millis watched);

    Context& context_;
    cluster::ReplicaLease& lease_;
    Replica own_;
    std::map<std::string, FailureDetector> detectors_;
    Deadline looked_at_ = context_.clock.monotonic();
    std::atomic<bool> left_ = false;
};

}  // namespace berth::control
