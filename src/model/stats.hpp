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
    std::int64_t disk_written_bytes = 0;
};
BERTH_RECORD(HostUsage, cpu_max, cpu_usage_usec, memory_max, memory_current, pids_max, pids_current, network_tx_bytes,
             network_rx_bytes, disk_written_bytes)

/// As the guest reports it. The CPU's share is that since the sample before.
struct UsageSample {
    Timestamp at = 0;
    std::int64_t cpu_per_myriad = 0;
    std::int64_t memory_total = 0;
    std::int64_t memory_used = 0;
    std::int64_t memory_cached = 0;
    std::int64_t disk_total = 0;
    std::int64_t disk_used = 0;
};
BERTH_RECORD(UsageSample, at, cpu_per_myriad, memory_total, memory_used, memory_cached, disk_total, disk_used)

/// The end of what a VM has written to its console. Untrusted.
struct ConsoleTail {
    static constexpr std::size_t kept = 16384;

    std::int64_t offset = 0;  ///< How many bytes came before `text`.
    Bytes text;

    void append(std::string_view more) {
        std::string& all = text.value.append(more);
        const std::size_t excess = all.size() - std::min(all.size(), kept);
        all.erase(0, excess);
        offset += static_cast<std::int64_t>(excess);
    }
};
BERTH_RECORD(ConsoleTail, offset, text)

struct Stats {
    HostUsage usage;
    std::optional<TrafficCounts> traffic;  ///< Absent if the gateway does not answer.
};
BERTH_RECORD(Stats, usage, traffic)

}  // namespace berth
