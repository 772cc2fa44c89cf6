#include "worker/local/siblings.hpp"

namespace berth::worker {

ScopeExit Siblings::enter(const SnapshotId& snapshot) {
    if (snapshot.empty()) return {};
    return ScopeExit([this, snapshot, entry = starting_.insert(snapshot)] {
        starting_.erase(entry);
        if (!starting_.contains(snapshot)) all_started_.notify_all();
    });
}

Task<> Siblings::let_run_together(SnapshotId snapshot, std::shared_ptr<Machine> machine) {
    co_await all_started_.wait_until([&] { return !starting_.contains(snapshot); }, after(1s));
    machine->let_run();
}

}  // namespace berth::worker
