// What workers and replicas say to each other. A worker dials every replica, and listens for none.
//
// A worker calls `join` once in its life. Then, with its certificate: `hello`, `renew`, and for its gateways
// `sign_intermediate`, `use_secrets` and `record`. It sends the notices `status`, `cache` and `trouble`.
//
// A replica calls the methods of worker::Worker, `stock` and `reap`, each with an Errand; and for the stream that
// `open` has numbered, `pull` and `push`. It sends the notices `release`, `close`, `drop_snapshot` and `drop_release`.
#pragma once

#include "base/files.hpp"
#include "worker/worker.hpp"

namespace berth::cluster {

/// Both sides have to have the same. A member can be added to a message without raising it.
constexpr int protocol = 1;

struct JoinRequest {
    std::string name;
    std::string public_key;
    std::string proof;
    std::string mark;  ///< It has put this under `marks`, to show that its object store is the cluster's.
};
BERTH_RECORD(JoinRequest, name, public_key, proof, mark)

constexpr const char* marks = "joining/";

/// Certificates are PEM.
struct JoinReply {
    std::string node;
    std::string certificate;
    std::string authority;
    std::string guest_root;  ///< The one that guests trust.
    std::string proof;
};
BERTH_RECORD(JoinReply, node, certificate, authority, guest_root, proof)

struct Welcome {
    std::int64_t replica = 0;
    Millis lease{};
    std::vector<std::int64_t> jobs;  ///< Those that it still has on this worker.
};
BERTH_RECORD(Welcome, replica, lease, jobs)

/// How long a connection may be silent.
constexpr Millis patience_for(Millis lease) { return lease / 2; }

struct Holdings {
    std::vector<VmId> alive;
    std::vector<VmId> disks;
};
BERTH_RECORD(Holdings, alive, disks)

struct RenewRequest {
    std::int64_t epoch = 0;            ///< The last that it has heard of.
    std::optional<Holdings> holdings;  ///< It has paused its VMs, and asks for a new epoch.
    bool leaving = false;
    std::string name;
    std::string version;
    std::string base_digest;
    Timestamp base_built_at = 0;
};
BERTH_RECORD(RenewRequest, epoch, holdings, leaving, name, version, base_digest, base_built_at)

/// A VM that is still wanted. Without a grant, only its disk is.
struct Order {
    VmId vm;
    std::optional<Grant> grant;
    bool paused = false;
    std::int64_t memory_mib = 0;
};
BERTH_RECORD(Order, vm, grant, paused, memory_mib)

struct Roster {
    std::int64_t newest = 0;
    std::vector<Replica> members;

    /// Once true, it is true for good, so an old roster is never wrong about it.
    bool has_left(std::int64_t replica) const {
        return replica <= newest && std::ranges::count(members, replica, &Replica::number) == 0;
    }
};
BERTH_RECORD(Roster, newest, members)

struct RenewReply {
    bool granted = false;
    std::int64_t epoch = 0;
    Millis lease{};
    Roster roster;
    std::vector<Order> orders;  ///< In answer to `holdings`.
    bool vacated = false;       ///< It is leaving, and no sandbox is left on it.
};
BERTH_RECORD(RenewReply, granted, epoch, lease, roster, orders, vacated)

struct Status {
    std::int64_t epoch = 0;                ///< 0 while it has no lease.
    std::optional<worker::NodeInfo> node;  ///< Once it can start VMs.
    std::int64_t memory_mib = 0;
    std::int64_t committed_mib = 0;
    std::int64_t spare_mib = 0;
    std::optional<Failure> lack;
    std::vector<VmId> stalled;
};
BERTH_RECORD(Status, epoch, node, memory_mib, committed_mib, spare_mib, lack, stalled)

/// A call that is part of a job: an operation, a build or a pooled VM. What it names is kept until that is released.
struct Errand {
    std::int64_t replica = 0;
    std::int64_t job = 0;  ///< 0 for `reap`, and for a call that changes nothing.
    std::int64_t epoch = 0;
    VmId vm;
    std::vector<SnapshotId> snapshots;
    json::value arguments;  ///< An array.
};
BERTH_RECORD(Errand, replica, job, epoch, vm, snapshots, arguments)

struct StockItem {
    VmId vm;
    bool alive = false;
    bool in_use = false;  ///< By a job.
    bool governed = false;
    std::string death;
    std::int64_t uses = 0;  ///< `reap` takes this, and does nothing if there has been another.
};
BERTH_RECORD(StockItem, vm, alive, in_use, governed, death, uses)

struct SecretsRequest {
    SandboxId sandbox;
    SecretUse use;
    bool flood = false;
};
BERTH_RECORD(SecretsRequest, sandbox, use, flood)

struct RecordRequest {
    SandboxId sandbox;
    std::vector<AuditRecord> records;
};
BERTH_RECORD(RecordRequest, sandbox, records)

struct Push {
    std::int64_t stream = 0;
    bool ends = false;
};
BERTH_RECORD(Push, stream, ends)

/// A replica answers twice as many at a time for each worker, so that there is room for a renewal.
constexpr std::size_t max_gateway_calls = 16;

/// About the most bytes that one `pull` or `push` carries.
constexpr std::size_t stream_batch = 256 * kib;

template <class... Values>
json::value list_of(const Values&... values) {
    json::array list;
    (list.push_back(to_json(values)), ...);
    return list;
}

/// For work whose worker has begun anew since.
inline Error stale_epoch() {
    return {Code::service_unavailable, "the worker has lost its lease meanwhile", {{"reason", "stale_epoch"}}};
}

}  // namespace berth::cluster
