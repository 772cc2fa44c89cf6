// What the replicas' jobs are using on this worker, and whose turn it is with each thing.
#pragma once

#include <set>

#include "cluster/messages.hpp"

namespace berth::cluster {

/// VMs and snapshots are named by their ids.
class Jobs {
public:
    Jobs() = default;
    Jobs(const Jobs&) = delete;
    Jobs& operator=(const Jobs&) = delete;
    ~Jobs() { on_free = nullptr; }

    /// Told of a name that nothing uses any more.
    std::function<void(const std::string&)> on_free;

    /// The job keeps the request's VM and snapshots until it is released.
    void note(const WorkerRequest& request);
    void release_if(const std::function<bool(std::int64_t replica, std::int64_t job)>& over);

    /// Waits for the calls on it that came earlier. It is in use meanwhile.
    Task<ScopeExit> take_turn(std::string name);

    std::size_t users_of(const std::string& name) const;
    bool empty() const { return things_.empty(); }

private:
    struct Thing {
        std::size_t users = 0;
        Semaphore turn{1};
    };

    ScopeExit use(const std::string& name);

    std::map<std::string, Thing> things_;
    std::map<std::pair<std::int64_t, std::int64_t>, std::map<std::string, ScopeExit>> jobs_;
};

}  // namespace berth::cluster
