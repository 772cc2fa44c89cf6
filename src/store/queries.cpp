#include "store/queries.hpp"

#include "store/records.hpp"

namespace berth::store {
namespace {

Value nullable(std::optional<std::int64_t> number) { return number ? Value(*number) : Value(); }

}  // namespace

std::string set_admin_key(Sql& sql, const std::string& hash) {
    sql.run("INSERT INTO orgs VALUES (?, 'default', ?) ON CONFLICT (name) DO NOTHING", {new_uuid(), now()});
    std::string org = sql.run("SELECT id FROM orgs WHERE name = 'default'").at(0).text();
    sql.run(
        "INSERT INTO api_keys VALUES ('admin', ?, ?, 'admin', ?) ON CONFLICT (id) DO UPDATE SET hash = excluded.hash",
        {org, hash, now()});
    return org;
}

std::optional<Caller> find_key(Sql& sql, const std::string& hash) {
    const std::vector<Row> rows = sql.run("SELECT org_id, id FROM api_keys WHERE hash = ?", {hash});
    return rows.empty() ? std::nullopt : std::optional(Caller{rows[0].text(0), rows[0].text(1)});
}

void put(Sql& sql, const Sandbox& sandbox) {
    sql.run(
        "INSERT INTO sandboxes VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
        "SET state = excluded.state, due_at = excluded.due_at, record = excluded.record",
        {sandbox.id.str(), sandbox.org, name_of(sandbox.displayed()),
         canonical_template_name(TemplateRef::parse(sandbox.spec.template_ref).name), sandbox.created_at,
         nullable(sandbox.due_at()), encode(sandbox)});
}

void put_metadata(Sql& sql, const Sandbox& sandbox) {
    sql.run("DELETE FROM sandbox_metadata WHERE sandbox_id = ?", {sandbox.id.str()});
    for (const auto& [name, value] : sandbox.spec.metadata) {
        sql.run("INSERT INTO sandbox_metadata VALUES (?, ?, ?, ?)",
                {sandbox.id.str(), sandbox.org, std::string(name),
                 value.is_string() ? std::string(value.get_string()) : to_text(value)});
    }
}

void erase_sandbox(Sql& sql, const SandboxId& id) {
    sql.run("DELETE FROM sandboxes WHERE id = ?", {id.str()});
    sql.run("DELETE FROM sandbox_metadata WHERE sandbox_id = ?", {id.str()});
    sql.run("DELETE FROM sessions WHERE sandbox_id = ?", {id.str()});
}

std::optional<Sandbox> find_sandbox(Sql& sql, const SandboxId& id) { return find<Sandbox>(sql, "sandboxes", id.str()); }

Sandbox get_sandbox(Sql& sql, const Caller& caller, const SandboxId& id) {
    return get<Sandbox>(sql, "sandboxes", caller, id);
}

Page<Sandbox> list_sandboxes(Sql& sql, const Caller& caller, const SandboxFilter& filter, const PageRequest& page) {
    Listing listing("sandboxes", caller);
    if (!filter.states.empty()) listing.where_in("state", {filter.states.begin(), filter.states.end()});
    if (filter.template_name) listing.where("template = ?", {*filter.template_name});
    for (const auto& [name, value] : filter.metadata) {
        listing.where(
            "EXISTS (SELECT 1 FROM sandbox_metadata WHERE sandbox_id = sandboxes.id AND name = ? AND value = ?)",
            {name, value});
    }
    return listing.fetch<Sandbox>(sql, page);
}

std::vector<Sandbox> all_sandboxes(Sql& sql) { return records<Sandbox>(sql.run("SELECT record FROM sandboxes")); }

std::vector<Sandbox> due_sandboxes(Sql& sql, Timestamp time) {
    return records<Sandbox>(sql.run("SELECT record FROM sandboxes WHERE due_at <= ? ORDER BY due_at LIMIT 64", {time}));
}

std::optional<Timestamp> earliest_due(Sql& sql) { return sql.run("SELECT MIN(due_at) FROM sandboxes").at(0).integer(); }

void put(Sql& sql, const Operation& operation) {
    sql.run(
        "INSERT INTO operations VALUES (?, ?, ?, "
        "(SELECT COALESCE(MAX(turn), 0) + 1 FROM operations WHERE sandbox_id = ? AND finished_at IS NULL), ?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE "
        "SET snapshot_id = excluded.snapshot_id, finished_at = excluded.finished_at, record = excluded.record",
        {operation.id.str(), operation.org, operation.sandbox.str(), operation.sandbox.str(),
         operation.input.snapshot.str(), operation.finished() ? Value(operation.updated_at) : Value(),
         encode(operation)});
}

Operation get_operation(Sql& sql, const Caller& caller, const OperationId& id) {
    return get<Operation>(sql, "operations", caller, id);
}

std::vector<Operation> unfinished_operations(Sql& sql, const SandboxId& id) {
    return records<Operation>(sql.run(
        "SELECT record FROM operations WHERE sandbox_id = ? AND finished_at IS NULL ORDER BY turn", {id.str()}));
}

std::vector<SandboxId> sandboxes_with_work(Sql& sql) {
    const std::vector<Row> rows = sql.run("SELECT DISTINCT sandbox_id FROM operations WHERE finished_at IS NULL");
    std::vector<SandboxId> ids(rows.size());
    std::ranges::transform(rows, ids.begin(), [](const Row& row) { return SandboxId::parse(row.text()); });
    return ids;
}

bool snapshot_in_use(Sql& sql, const SnapshotId& id) {
    return !sql.run("SELECT 1 FROM operations WHERE finished_at IS NULL AND snapshot_id = ? LIMIT 1", {id.str()})
                .empty();
}

void put(Sql& sql, const Snapshot& snapshot) {
    sql.run("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record",
            {snapshot.id.str(), snapshot.org, snapshot.sandbox.str(), snapshot.created_at, encode(snapshot)});
}

void erase_snapshot(Sql& sql, const SnapshotId& id) { sql.run("DELETE FROM snapshots WHERE id = ?", {id.str()}); }

Snapshot get_snapshot(Sql& sql, const Caller& caller, const SnapshotId& id) {
    return get<Snapshot>(sql, "snapshots", caller, id);
}

Page<Snapshot> list_snapshots(Sql& sql, const Caller& caller, const SandboxId& only, const PageRequest& page) {
    Listing listing("snapshots", caller);
    if (!only.empty()) listing.where("sandbox_id = ?", {only.str()});
    return listing.fetch<Snapshot>(sql, page);
}

std::vector<Snapshot> snapshots_of(Sql& sql, const SandboxId& id) {
    return records<Snapshot>(
        sql.run("SELECT record FROM snapshots WHERE sandbox_id = ? ORDER BY created_at DESC, id DESC", {id.str()}));
}

std::vector<Snapshot> all_snapshots(Sql& sql) { return records<Snapshot>(sql.run("SELECT record FROM snapshots")); }

void put(Sql& sql, const Session& session) {
    sql.run("INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record",
            {session.id.str(), session.org, session.sandbox.str(), session.created_at, session.expires_at,
             encode(session)});
}

std::optional<Session> find_session(Sql& sql, const ProcessId& id) { return find<Session>(sql, "sessions", id.str()); }

Page<Session> list_sessions(Sql& sql, const Caller& caller, const SandboxId& id, const PageRequest& page) {
    Listing listing("sessions", caller);
    listing.where("sandbox_id = ?", {id.str()});
    return listing.fetch<Session>(sql, page);
}

void put(Sql& sql, const WarmPool& pool) {
    sql.run("INSERT INTO warm_pools VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record",
            {pool.id.str(), pool.org, encode(pool)});
}

std::vector<WarmPool> all_warm_pools(Sql& sql) { return records<WarmPool>(sql.run("SELECT record FROM warm_pools")); }

std::optional<std::string> recall(Sql& sql, const Caller& caller, const Idempotency& key) {
    if (key.scope_hash.empty()) return std::nullopt;
    const std::vector<Row> rows =
        sql.run("SELECT fingerprint, result FROM idempotency WHERE org_id = ? AND scope_hash = ? AND expires_at > ?",
                {caller.org, key.scope_hash, now()});
    if (rows.empty()) return std::nullopt;
    if (rows[0].text(0) != key.fingerprint) {
        throw Error(Code::idempotency_conflict, "this Idempotency-Key was used for a different request");
    }
    return rows[0].text(1);
}

void remember(Sql& sql, const Caller& caller, const Idempotency& key, const std::string& result) {
    if (key.scope_hash.empty()) return;
    sql.run(
        "INSERT INTO idempotency VALUES (?, ?, ?, ?, ?) ON CONFLICT (org_id, scope_hash) DO UPDATE "
        "SET fingerprint = excluded.fingerprint, result = excluded.result, expires_at = excluded.expires_at",
        {caller.org, key.scope_hash, key.fingerprint, result, now() + 24h});
}

void purge_expired(Sql& sql, Timestamp time) {
    sql.run("DELETE FROM idempotency WHERE expires_at <= ?", {time});
    // Later than the keys, so that a repeated request still finds the session that it made.
    sql.run("DELETE FROM sessions WHERE expires_at <= ?", {time - 1h});
    sql.run("DELETE FROM operations WHERE finished_at <= ?", {time - (7 * 24h)});
}

}  // namespace berth::store
