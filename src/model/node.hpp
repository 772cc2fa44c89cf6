// What the store keeps about the workers and the API replicas of a cluster.
#pragma once

#include "model/runtime_info.hpp"

namespace berth {

/// The id of a single server's own worker.
constexpr std::string_view local_node = "local";

/// Where a VM runs, or where saved memory ran.
struct Placement {
    std::string node_id;
    std::string runtime;
    std::string accelerator;
    std::optional<RuntimeInfo> machine;
};
BERTH_RECORD(Placement, node_id, runtime, accelerator, machine)

/// `forced` stops a sandbox that could not be suspended.
BERTH_ENUM(DrainMode, gentle, forced)

struct Node {
    std::string id;
    std::string name;
    std::int64_t revision = 0;  ///< Rises with each write of its row.

    /// Rises when the worker is lost, and whenever it starts or regains its lease. Work under a lower one is void.
    std::int64_t fencing_token = 0;
    std::int64_t beats = 0;  ///< Rises with each renewal of its lease.
    Millis lease{};
    bool lost = false;
    bool cordoned = false;
    std::optional<DrainMode> drain;
    bool leaving = false;     ///< It has asked to be drained, until its next start.
    bool terminated = false;  ///< Its certificate is void.
    std::string version;
    std::string base_digest;
    Timestamp base_built_at = 0;
    Timestamp joined_at = 0;
    Timestamp seen_at = 0;

    bool draining() const { return !lost && !terminated && (drain || leaving); }
    bool takes_work() const { return !lost && !terminated && !cordoned && !draining(); }
};
BERTH_RECORD(Node, id, name, revision, fencing_token, beats, lease, lost, cordoned, drain, leaving, terminated, version,
             base_digest, base_built_at, joined_at, seen_at)
BERTH_KEYS(Node, {"fencing_token", "epoch"})

/// A node as the API shows it.
struct NodeStatus {
    Node node;
    std::string state;
    Placement placement;
    std::int64_t memory_mib = 0;
    std::int64_t committed_mib = 0;
    std::int64_t sandboxes = 0;
};

struct PoolCounts {
    std::int64_t ready = 0;
    std::int64_t warming = 0;
    std::int64_t claimed = 0;  ///< Since the server started.
};
BERTH_RECORD(PoolCounts, ready, warming, claimed)

struct Replica {
    std::int64_t number = 0;  ///< Above that of every replica before it.
    std::string address;
    std::int64_t beats = 0;
    Millis lease{};
    std::map<std::string, PoolCounts> pools;  ///< Its share of each.
};
BERTH_RECORD(Replica, number, address, beats, lease, pools)

// The terms of a lease. Its holder counts from when it asked, and the others from when they saw it granted, so no two
// clocks have to agree.
constexpr Millis renewal_interval(Millis lease) { return lease / 10; }

/// Longer than the lease, so that an outage of just that length fits between two renewals.
constexpr Millis holding_time(Millis lease) { return lease * 13 / 10; }
constexpr Millis forfeit_time(Millis lease) { return lease * 16 / 10; }

/// A replica's work waits for the end of its lease, so that is kept short. It need not outlast an outage.
constexpr Millis replica_lease_time(Millis lease) { return std::min<Millis>(lease, 10s); }

/// Tells when the holder of a lease has been silent for long enough to forfeit it.
class FailureDetector {
public:
    /// `watched` is the time since the last look, less any in which a renewal could not have been stored.
    bool has_expired(std::int64_t beats, Millis lease, Millis watched) {
        silent_ = std::exchange(beats_, beats) == beats ? silent_ + watched : Millis();
        return silent_ >= forfeit_time(lease);
    }

private:
    std::int64_t beats_ = -1;
    Millis silent_{};
};

}  // namespace berth
