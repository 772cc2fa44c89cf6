// The queries for sandboxes and all that belongs to them. Any query that takes a Caller finds only the rows of its
// organization and scope, and throws `not_found` otherwise.
#pragma once

#include "model/sandbox/sandbox.hpp"
#include "model/sandbox/session.hpp"
#include "store/sql/sql.hpp"

namespace berth::store {

struct Position {
    Timestamp created_at = 0;
    std::string id;
};
BERTH_RECORD(Position, created_at, id)

struct PageRequest {
    std::int64_t limit = 100;
    std::optional<Position> after;
    bool oldest_first = false;
};

template <class T>
struct Page {
    std::vector<T> items;
    std::optional<Position> next;
};

struct SandboxFilter {
    std::vector<std::string> states;
    std::optional<std::string> name;
    std::optional<std::string> template_name;
    std::map<std::string, std::string> metadata;
    std::optional<Timestamp> created_since;
    std::vector<SandboxId> ids;
    std::vector<std::string> words;  ///< Each has to occur in its name, id or metadata.
};

/// With `after`, the oldest come first, and otherwise the newest.
struct ChangeFilter {
    SandboxId sandbox;
    std::optional<std::int64_t> after;
    std::optional<std::int64_t> before;
    std::int64_t limit = 1000;
};

/// What a new change of state in the organization is announced as.
inline std::string changes_topic(const std::string& org) { return "changes " + org; }

enum class Changed : std::uint8_t {
    anything,
    timers,  ///< Only times that bring no automatic action forward. Nobody is told of such a write.
};

/// The one way to write a sandbox's row. Like `erase_sandbox`, it records a change of state, keeps the organization's
/// usage, and has the commit announced.
void put(Sql& sql, const Sandbox& sandbox, Changed changed = Changed::anything);
Value profiles_column(const Sandbox& sandbox);
void put_metadata(Sql& sql, const Sandbox& sandbox);
void erase_sandbox(Sql& sql, const Sandbox& sandbox);
std::optional<Sandbox> find_sandbox(Sql& sql, const SandboxId& id);
Sandbox get_sandbox(Sql& sql, const Caller& caller, const SandboxId& id);
Page<Sandbox> list_sandboxes(Sql& sql, const Caller& caller, const SandboxFilter& filter, const PageRequest& page);
Page<Sandbox> sandboxes_of_all_orgs(Sql& sql, const PageRequest& page);
std::vector<Sandbox> all_sandboxes(Sql& sql);
std::vector<Sandbox> resting_sandboxes_with_deadlines(Sql& sql);

/// Those that are in memory, and use this egress profile.
std::vector<Sandbox> sandboxes_with_profile(Sql& sql, const std::string& org, const std::string& profile);

struct DueSandbox {
    SandboxId id;
    Timestamp at = 0;
};

/// By the time of their next automatic action, the earliest first.
std::vector<DueSandbox> next_due_sandboxes(Sql& sql, std::int64_t limit);
std::map<std::string, std::int64_t> sandboxes_by_state(Sql& sql);
std::vector<StateChange> list_changes(Sql& sql, const Caller& caller, const ChangeFilter& filter);

/// A new operation takes its turn after the sandbox's unfinished ones, and its commit wakes whoever runs them.
void put(Sql& sql, const Operation& operation);
Operation get_operation(Sql& sql, const Caller& caller, const OperationId& id);
std::vector<Operation> unfinished_operations(Sql& sql, const SandboxId& id);
std::vector<Operation> latest_operations(Sql& sql, const Caller& caller, const SandboxId& id, std::int64_t limit);
std::vector<SandboxId> sandboxes_with_work(Sql& sql);
bool snapshot_in_use(Sql& sql, const SnapshotId& id);

struct SnapshotFilter {
    SandboxId sandbox;
    std::optional<std::string> label;
    bool only_ready = false;
    std::optional<std::string> scope;  ///< That very one, and none below it.
    std::vector<std::string> words;    ///< Each has to occur in its label or id, or in its sandbox's name or id.
};

Value label_column(const Snapshot& snapshot);
void put(Sql& sql, const Snapshot& snapshot);
void erase_snapshot(Sql& sql, const SnapshotId& id);
Snapshot get_snapshot(Sql& sql, const Caller& caller, const SnapshotId& id);
Page<Snapshot> list_snapshots(Sql& sql, const Caller& caller, const SnapshotFilter& filter, const PageRequest& page);
std::vector<Snapshot> snapshots_of(Sql& sql, const SandboxId& id);
std::vector<Snapshot> all_snapshots(Sql& sql);

void put(Sql& sql, const Session& session);
std::optional<Session> find_session(Sql& sql, const ProcessId& id);
std::optional<Session> session_with_token(Sql& sql, const std::string& hash);

/// Without their commands.
Page<Session> list_sessions(Sql& sql, const Caller& caller, const SandboxId& id, std::optional<SessionKind> kind,
                            const PageRequest& page);

void put(Sql& sql, const Volume& volume);
void erase_volume(Sql& sql, const VolumeId& id);
std::optional<Volume> find_volume(Sql& sql, const VolumeId& id);
Volume get_volume(Sql& sql, const Caller& caller, const VolumeId& id);
std::optional<Volume> volume_named(Sql& sql, const Caller& caller, const std::string& name);
Page<Volume> list_volumes(Sql& sql, const Caller& caller, const PageRequest& page);
std::vector<Volume> all_volumes(Sql& sql);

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

/// Deletes some expired sessions and idempotency keys, changes of state after a day, and operations after a week. True
/// if more may be left.
bool purge_expired(Sql& sql, Timestamp time);

}  // namespace berth::store
