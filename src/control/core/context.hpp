// What a process gives every part of its control plane. The parts name each other in their constructors.
#pragma once

#include "control/core/changes.hpp"
#include "control/core/phase.hpp"
#include "store/queries/sandbox_queries.hpp"
#include "store/sql/database.hpp"

namespace berth::control {

/// All that differs between a single server and a replica of a cluster.
struct Capabilities {
    /// Other replicas write to the same database, so what they must know of cannot stay in this one's memory.
    bool peers = false;

    /// The workers are other processes, which can be drained and can be lost. Otherwise the one worker starts and stops
    /// with this process.
    bool remote_workers = false;

    /// A stopped sandbox's disk rests in the object store, and no worker is tied to it.
    bool portable_disks = false;
};

struct Context {
    const TimeSource& clock;
    IdSource& ids;
    store::Database& database;
    Changes& changes;
    TaskGroup& tasks;
    ServerPhase& phase;
    Capabilities capabilities;
};

}  // namespace berth::control
