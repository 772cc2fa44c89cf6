// Prometheus metrics. Every label's value comes from a fixed set, and none names a tenant.
#pragma once

#include "control/telemetry/timeline.hpp"
#include "model/network/audit.hpp"
#include "worker/worker.hpp"

namespace berth::control {

/// What is looked up for each scrape.
struct Census {
    std::map<std::string, std::int64_t> sandboxes;  ///< By state.
    std::vector<NodeStatus> nodes;
    PoolCounts pooled;
    std::int64_t waiting = 0;     ///< For room.
    std::int64_t pooled_mib = 0;  ///< On ready workers.
};

class Metrics {
public:
    Metrics();
    ~Metrics();

    /// It has ended.
    void count(const Operation& operation, const Timeline& timeline);
    void count(const AuditRecord& record);
    void count_pool_request(bool hit);
    void count_snapshot(SnapshotType type, const worker::SnapshotResult& taken, bool was_running);
    void count_request(const std::string& route, int status);
    void count_lost_traces(std::size_t count);

    std::string text(Census census) const;

private:
    struct Families;
    std::unique_ptr<Families> families_;
};

}  // namespace berth::control
