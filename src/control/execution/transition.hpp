// What the parts of one operation share.
#pragma once

#include "control/core/limits.hpp"
#include "control/execution/queue.hpp"
#include "control/pools/warm_pools.hpp"

namespace berth::control {

struct ExecutionServices {
    Context& context;
    const Limits& limits;
    Fleet& fleet;
    SnapshotRepository& snapshots;
    Releases& releases;
    WarmPools& pools;
    Metrics& metrics;
};

/// A sandbox on its way from one state to the next.
struct Transition {
    Transition(Job job, const TimeSource& clock)
        : operation(std::move(job.operation)),
          before(std::move(job.sandbox)),
          next(before),
          plan(job.plan),
          source(std::move(job.source)),
          timeline{clock} {
        next.state = plan.target;
    }

    Operation operation;
    const Sandbox before;
    Sandbox next;  ///< The state, disk and shape to commit.
    Plan plan;
    std::optional<Snapshot> source;
    OperationResult result;
    Timeline timeline;
    bool memory_lost = false;  ///< The sandbox's VM has been ended, which no failure can undo.
    bool cut_off = false;      ///< The sandbox's VM has lost its network, which an undo gives back.
};

}  // namespace berth::control
