// What a sandbox's VM has used since it started.
#pragma once

#include "base/record.hpp"

namespace berth {

/// As its gateway counts them.
struct TrafficCounts {
    std::int64_t tcp_active_connections = 0;
    std::int64_t tcp_total_connections = 0;
    std::int64_t tcp_denied_connections = 0;  ///< With the HTTP requests that were refused.
    std::int64_t udp_active_mappings = 0;
    std::int64_t bytes_forwarded = 0;  ///< To and from hosts.
};
BERTH_RECORD(TrafficCounts, tcp_active_connections, tcp_total_connections, tcp_denied_connections, udp_active_mappings,
             bytes_forwarded)

/// The VMM's, so the guest cannot falsify them. A limit of 0 is none.
struct HostUsage {
    std::string cpu_max;
    std::int64_t cpu_usage_usec = 0;
    std::int64_t memory_max = 0;
    std::int64_t memory_current = 0;
    std::int64_t pids_max = 0;
    std::int64_t pids_current = 0;
    std::int64_t network_tx_bytes = 0;
    std::int64_t network_rx_bytes = 0;
};
BERTH_RECORD(HostUsage, cpu_max, cpu_usage_usec, memory_max, memory_current, pids_max, pids_current, network_tx_bytes,
             network_rx_bytes)

struct Stats {
    HostUsage usage;
    std::optional<TrafficCounts> traffic;  ///< Absent if the gateway does not answer.
};

}  // namespace berth
