// The VMs that are being started from one snapshot, as a fork's children are.
#pragma once

#include <set>

#include "base/async/signal.hpp"
#include "worker/vm/machine.hpp"

namespace berth::worker {

/// The workloads of the first would take the CPUs from the starts of the last, and the fork waits for all.
class Siblings {
public:
    /// It counts as starting until the result goes away. Creates from a base snapshot, which has no id, do not count.
    ScopeExit enter(const SnapshotId& snapshot);

    bool has_others(const SnapshotId& snapshot) const { return starting_.count(snapshot) > 1; }

    /// Once none is starting, or after a second.
    Task<> let_run_together(SnapshotId snapshot, std::shared_ptr<Machine> machine);

private:
    std::multiset<SnapshotId> starting_;
    Signal all_started_;
};

}  // namespace berth::worker
