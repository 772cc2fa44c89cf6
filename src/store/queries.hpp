// The queries for sandboxes and all that belongs to them. Any query that takes a Caller finds only that caller's
// organization's rows, and throws `not_found` otherwise.
#pragma once

#include "model/sandbox.hpp"
#include "store/sql.hpp"

namespace berth::store {

/// Lists run from the newest row to the oldest.
struct Position {
    Timestamp created_at = 0;
    std::string id;
};
BERTH_RECORD(Position, created_at, id)

struct PageRequest {
    std::int64_t limit = 100;
    std::optional<Position> after;
};

template <class T>
struct Page {
    std::vector<T> items;
    std::optional<Position> next;
};

struct SandboxFilter {
    std::vector<std::string> states;
    std::optional<std::string> template_name;
    std::map<std::string, std::string> metadata;
};

/// Creates the first organization if there is none, and makes `hash` that of its key `admin`. Returns its id.
std::string set_admin_key(Sql& sql, const std::string& hash);
std::optional<Caller> find_key(Sql& sql, const std::string& hash);

void put(Sql& sql, const Sandbox& sandbox);
void put_metadata(Sql& sql, const Sandbox& sandbox);
void erase_sandbox(Sql& sql, const SandboxId& id);
std::optional<Sandbox> find_sandbox(Sql& sql, const SandboxId& id);
Sandbox get_sandbox(Sql& sql, const Caller& caller, const SandboxId& id);
Page<Sandbox> list_sandboxes(Sql& sql, const Caller& caller, const SandboxFilter& filter, const PageRequest& page);
std::vector<Sandbox> all_sandboxes(Sql& sql);
std::vector<Sandbox> due_sandboxes(Sql& sql, Timestamp time);
std::optional<Timestamp> earliest_due(Sql& sql);

/// A new operation takes its turn after the sandbox's unfinished ones.
void put(Sql& sql, const Operation& operation);
Operation get_operation(Sql& sql, const Caller& caller, const OperationId& id);
std::vector<Operation> unfinished_operations(Sql& sql, const SandboxId& id);
std::vector<SandboxId> sandboxes_with_work(Sql& sql);
bool snapshot_in_use(Sql& sql, const SnapshotId& id);

void put(Sql& sql, const Snapshot& snapshot);
void erase_snapshot(Sql& sql, const SnapshotId& id);
Snapshot get_snapshot(Sql& sql, const Caller& caller, const SnapshotId& id);
Page<Snapshot> list_snapshots(Sql& sql, const Caller& caller, const SandboxId& only, const PageRequest& page);
std::vector<Snapshot> snapshots_of(Sql& sql, const SandboxId& id);
std::vector<Snapshot> all_snapshots(Sql& sql);

void put(Sql& sql, const Session& session);
std::optional<Session> find_session(Sql& sql, const ProcessId& id);
Page<Session> list_sessions(Sql& sql, const Caller& caller, const SandboxId& id, const PageRequest& page);

void put(Sql& sql, const WarmPool& pool);
std::vector<WarmPool> all_warm_pools(Sql& sql);

/// Identifies a request that may be repeated. An empty scope means that it has no key.
struct Idempotency {
    std::string scope_hash;
    std::string fingerprint;
};

/// What was remembered for this key. Throws `idempotency_conflict` if that was another request.
std::optional<std::string> recall(Sql& sql, const Caller& caller, const Idempotency& key);
void remember(Sql& sql, const Caller& caller, const Idempotency& key, const std::string& result);

/// Deletes expired sessions and idempotency keys, and operations that ended a week ago.
void purge_expired(Sql& sql, Timestamp time);

}  // namespace berth::store
