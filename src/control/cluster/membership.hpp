// This replica's lease, and its watch on those of the other replicas and of the workers.
//
// Nobody leads. Whichever replica first sees a lease forfeited says so in the store, and the transaction decides.
#pragma once

#include "control/context.hpp"

namespace berth::control {

class Membership {
public:
    Membership(Context& context, std::string address, Millis lease);

    /// From now on, each of this process's commits fails unless it is still a member.
    Task<> enter();
    Task<> leave();

    Millis interval() const { return renewal_interval(own_.lease); }

    struct View {
        std::vector<Replica> replicas;
        std::vector<Node> nodes;
        std::vector<Sandbox> changed;
    };

    /// Renews the lease, and ends those that are forfeited. Call it in each `interval`.
    Task<View> tick(std::map<std::string, PoolCounts> pools);

private:
    Task<> expire(View& view, Millis watched);

    Context& context_;
    Replica own_;
    std::map<std::string, Vigil> vigils_;
    Deadline looked_at_ = Clock::now();
    std::atomic<bool> left_ = false;
};

/// A replica's work waits for the end of its lease, so that is kept short. It need not outlast an outage.
constexpr Millis replica_lease(Millis lease) { return std::min<Millis>(lease, 10s); }

}  // namespace berth::control
