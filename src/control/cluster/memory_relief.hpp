// Suspends idle sandboxes on a worker that is short of memory, before its kernel kills one. Any use wakes them.
#pragma once

#include "control/lifecycle/operations.hpp"

namespace berth::control {

class MemoryRelief {
public:
    MemoryRelief(Context& context, ActivityLog& activity) : context_(context), activity_(activity) {}

    /// For each status of a worker.
    void consider(const std::shared_ptr<cluster::WorkerNode>& node);

private:
    Task<> relieve(std::shared_ptr<cluster::WorkerNode> node);
    void suspend_some(store::Sql& sql, const std::vector<Sandbox>& candidates) const;

    Context& context_;
    ActivityLog& activity_;
    std::set<std::string> relieving_;
};

}  // namespace berth::control
