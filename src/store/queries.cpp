#include "store/queries.hpp"

#include "store/records.hpp"

namespace berth::store {
namespace {

std::vector<SandboxId> ids_in(const std::vector<Row>& rows) {
    std::vector<SandboxId> ids(rows.size());
    std::ranges::transform(rows, ids.begin(), [](const Row& row) { return SandboxId::parse(row.text()); });
    return ids;
}

void record_change(Sql& sql, const Sandbox& sandbox, State state) {
    const Row known = sql.run(
                             "SELECT COALESCE((SELECT state FROM sandboxes WHERE id = ?), ''), (SELECT MAX(sequence) "
                             "FROM state_changes)",
                             {sandbox.id.str()})
                          .at(0);
    if (known.text() == name_of(state)) return;
    // From the clock, so that a number is not used again after the table has been emptied.
    const Timestamp time = now();
    const StateChange change{
        std::max(time, known.integer(1).value_or(0) + 1), time, sandbox.id, name_of(state), known.text(), sandbox.note};
    sql.run("INSERT INTO state_changes VALUES (?, ?, ?, ?, ?)",
            {change.sequence, sandbox.org, sandbox.spec.network.scope, sandbox.id.str(), stored(sql, change)});
}

}  // namespace

void put(Sql& sql, const Sandbox& sandbox) {
    record_change(sql, sandbox, sandbox.displayed());
    const Charge charge = sandbox.charge().plus(sandbox.booked.value_or(Charge()));
    sql.run(
        "INSERT INTO sandboxes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
        "SET state = excluded.state, due_at = excluded.due_at, record = excluded.record, places = excluded.places, "
        "vcpu = excluded.vcpu, memory_mib = excluded.memory_mib, storage_mib = excluded.storage_mib, "
        "node_id = excluded.node_id, vm_id = excluded.vm_id, generation = excluded.generation",
        {sandbox.id.str(), sandbox.org, name_of(sandbox.displayed()),
         canonical_template_name(TemplateRef::parse(sandbox.spec.template_ref).name), sandbox.created_at,
         nullable(sandbox.due_at()), stored(sql, sandbox), sandbox.spec.network.scope, charge.sandboxes, charge.vcpu,
         charge.memory_mib, charge.storage_mib, sandbox.vm.empty() ? Value() : sandbox.placement.node_id,
         sandbox.vm.empty() ? Value() : sandbox.vm.str(), sandbox.resident() ? sandbox.generation : Value(),
         sandbox.spec.name ? Value(*sandbox.spec.name) : Value()});
}

void put_metadata(Sql& sql, const Sandbox& sandbox) {
    sql.run("DELETE FROM sandbox_metadata WHERE sandbox_id = ?", {sandbox.id.str()});
    for (const auto& [name, value] : sandbox.spec.metadata) {
        sql.run("INSERT INTO sandbox_metadata VALUES (?, ?, ?, ?)",
                {sandbox.id.str(), sandbox.org, std::string(name),
                 value.is_string() ? std::string(value.get_string()) : to_text(value)});
    }
}

void erase_sandbox(Sql& sql, const Sandbox& sandbox) {
    const SandboxId& id = sandbox.id;
    record_change(sql, sandbox, State::deleted);
    sql.run("DELETE FROM sandboxes WHERE id = ?", {id.str()});
    sql.run("DELETE FROM sandbox_metadata WHERE sandbox_id = ?", {id.str()});
    sql.run("DELETE FROM sessions WHERE sandbox_id = ?", {id.str()});
    sql.run("DELETE FROM tokens WHERE subject = ?", {id.str()});
}

std::optional<Sandbox> find_sandbox(Sql& sql, const SandboxId& id) { return find<Sandbox>(sql, "sandboxes", id.str()); }

Sandbox get_sandbox(Sql& sql, const Caller& caller, const SandboxId& id) {
    return get<Sandbox>(sql, "sandboxes", caller, id);
}

Page<Sandbox> list_sandboxes(Sql& sql, const Caller& caller, const SandboxFilter& filter, const PageRequest& page) {
    Listing listing("sandboxes", caller);
    if (!filter.states.empty()) listing.where_in("state", {filter.states.begin(), filter.states.end()});
    if (filter.name) listing.where("name = ?", {*filter.name});
    if (filter.template_name) listing.where("template = ?", {*filter.template_name});
    if (filter.created_since) listing.where("created_at >= ?", {*filter.created_since});
    for (const auto& [name, value] : filter.metadata) {
        listing.where(
            "EXISTS (SELECT 1 FROM sandbox_metadata WHERE sandbox_id = sandboxes.id AND name = ? AND value = ?)",
            {name, value});
    }
    return listing.fetch<Sandbox>(sql, page);
}

Page<Sandbox> sandboxes_of_all_orgs(Sql& sql, const PageRequest& page) {
    return Listing::of_all_orgs("sandboxes").fetch<Sandbox>(sql, page);
}

std::vector<Sandbox> all_sandboxes(Sql& sql) { return records<Sandbox>(sql, "SELECT record FROM sandboxes"); }

std::vector<Sandbox> due_sandboxes(Sql& sql, Timestamp time) {
    return records<Sandbox>(sql, "SELECT record FROM sandboxes WHERE due_at <= ? ORDER BY due_at LIMIT 64", {time});
}

std::optional<Timestamp> earliest_due(Sql& sql) { return sql.run("SELECT MIN(due_at) FROM sandboxes").at(0).integer(); }

void put(Sql& sql, const Operation& operation) {
    sql.run(
        "INSERT INTO operations VALUES (?, ?, ?, "
        "(SELECT COALESCE(MAX(turn), 0) + 1 FROM operations WHERE sandbox_id = ? AND finished_at IS NULL), ?, ?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE "
        "SET snapshot_id = excluded.snapshot_id, finished_at = excluded.finished_at, record = excluded.record",
        {operation.id.str(), operation.org, operation.sandbox.str(), operation.sandbox.str(),
         operation.input.snapshot.str(), operation.finished() ? Value(operation.updated_at) : Value(),
         stored(sql, operation), operation.scope});
}

Operation get_operation(Sql& sql, const Caller& caller, const OperationId& id) {
    return get<Operation>(sql, "operations", caller, id);
}

std::vector<Operation> unfinished_operations(Sql& sql, const SandboxId& id) {
    return records<Operation>(
        sql, "SELECT record FROM operations WHERE sandbox_id = ? AND finished_at IS NULL ORDER BY turn", {id.str()});
}

std::map<std::string, std::int64_t> sandboxes_by_state(Sql& sql) {
    return counts_in(sql.run("SELECT state, COUNT(*) FROM sandboxes GROUP BY state"));
}

std::vector<StateChange> list_changes(Sql& sql, const Caller& caller, const ChangeFilter& filter) {
    Listing listing("state_changes", caller);
    if (!filter.sandbox.empty()) listing.where("sandbox_id = ?", {filter.sandbox.str()});
    return listing.by_sequence<StateChange>(sql, filter.before, filter.after, filter.limit);
}

std::vector<Operation> latest_operations(Sql& sql, const Caller& caller, const SandboxId& id, std::int64_t limit) {
    Listing listing("operations", caller);
    listing.where("sandbox_id = ?", {id.str()});
    return listing.first<Operation>(sql, "id DESC", limit);
}

std::vector<SandboxId> sandboxes_with_work(Sql& sql) {
    return ids_in(sql.run("SELECT DISTINCT sandbox_id FROM operations WHERE finished_at IS NULL"));
}

bool snapshot_in_use(Sql& sql, const SnapshotId& id) {
    return !sql.run("SELECT 1 FROM operations WHERE finished_at IS NULL AND snapshot_id = ? LIMIT 1", {id.str()})
                .empty();
}

void put(Sql& sql, const Snapshot& snapshot) {
    sql.run(
        "INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
        "SET record = excluded.record, storage_mib = excluded.storage_mib",
        {snapshot.id.str(), snapshot.org, snapshot.sandbox.str(), snapshot.created_at, stored(sql, snapshot),
         snapshot.scope, snapshot.charge().storage_mib});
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
    return records<Snapshot>(sql, "SELECT record FROM snapshots WHERE sandbox_id = ? ORDER BY created_at DESC, id DESC",
                             {id.str()});
}

std::vector<Snapshot> all_snapshots(Sql& sql) { return records<Snapshot>(sql, "SELECT record FROM snapshots"); }

void put(Sql& sql, const Session& session) {
    sql.run(
        "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
        "SET expires_at = excluded.expires_at, record = excluded.record, token_hash = excluded.token_hash",
        {session.id.str(), session.org, session.sandbox.str(), session.created_at, session.expires_at,
         stored(sql, session), name_of(session.kind), session.token_hash});
}

std::optional<Session> session_with_token(Sql& sql, const std::string& hash) {
    return first_record<Session>(sql, "SELECT record FROM sessions WHERE token_hash = ?", {hash});
}

std::optional<Session> find_session(Sql& sql, const ProcessId& id) { return find<Session>(sql, "sessions", id.str()); }

Page<Session> list_sessions(Sql& sql, const Caller& caller, const SandboxId& id, std::optional<SessionKind> kind,
                            const PageRequest& page) {
    get_sandbox(sql, caller, id);
    Listing listing("sessions", {caller.org});
    if (kind) listing.where("kind = ?", {name_of(*kind)});
    listing.where("sandbox_id = ?", {id.str()});
    return listing.fetch<Session>(sql, page);
}

void put(Sql& sql, const Volume& volume) {
    sql.run(
        "INSERT INTO volumes VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
        "SET record = excluded.record, storage_mib = excluded.storage_mib",
        {volume.id.str(), volume.org, volume.name, volume.created_at, stored(sql, volume), volume.scope,
         volume.size_mib});
}

void erase_volume(Sql& sql, const VolumeId& id) {
    sql.run("DELETE FROM volumes WHERE id = ?", {id.str()});
    sql.run("DELETE FROM tokens WHERE subject = ?", {id.str()});
}

std::optional<Volume> find_volume(Sql& sql, const VolumeId& id) { return find<Volume>(sql, "volumes", id.str()); }

Volume get_volume(Sql& sql, const Caller& caller, const VolumeId& id) {
    return get<Volume>(sql, "volumes", caller, id);
}

std::optional<Volume> volume_named(Sql& sql, const Caller& caller, const std::string& name) {
    std::optional<Volume> found = find_named<Volume>(sql, "volumes", caller, name);
    return found && is_visible(*found, caller) ? found : std::nullopt;
}

Page<Volume> list_volumes(Sql& sql, const Caller& caller, const PageRequest& page) {
    return Listing("volumes", caller).fetch<Volume>(sql, page);
}

std::vector<Volume> all_volumes(Sql& sql) { return records<Volume>(sql, "SELECT record FROM volumes"); }

void put(Sql& sql, const WarmPool& pool) {
    sql.run("INSERT INTO warm_pools VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record",
            {pool.id.str(), pool.org, stored(sql, pool)});
}

std::vector<WarmPool> all_warm_pools(Sql& sql) { return records<WarmPool>(sql, "SELECT record FROM warm_pools"); }

std::optional<std::string> recall(Sql& sql, const Caller& caller, const Idempotency& key) {
    if (key.scope_hash.empty()) return std::nullopt;
    const std::vector<Row> rows =
        sql.run("SELECT fingerprint, result FROM idempotency WHERE org_id = ? AND scope_hash = ? AND expires_at > ?",
                {caller.org, key.scope_hash, now()});
    if (rows.empty()) return std::nullopt;
    if (from_json<std::string>(open_record(sql, rows[0].text(0)).at("fingerprint")) != key.fingerprint) {
        throw Error(Code::idempotency_conflict, "this Idempotency-Key was used for a different request");
    }
    return rows[0].text(1);
}

void remember(Sql& sql, const Caller& caller, const Idempotency& key, const std::string& result) {
    if (key.scope_hash.empty()) return;
    sql.run(
        "INSERT INTO idempotency VALUES (?, ?, ?, ?, ?) ON CONFLICT (org_id, scope_hash) DO UPDATE "
        "SET fingerprint = excluded.fingerprint, result = excluded.result, expires_at = excluded.expires_at",
        {caller.org, key.scope_hash, seal_record(sql, json::object{{"fingerprint", key.fingerprint}}), result,
         now() + 24h});
}

void purge_expired(Sql& sql, Timestamp time) {
    sql.run("DELETE FROM idempotency WHERE expires_at <= ?", {time});
    // Later than the keys, so that a repeated request still finds the session that it made.
    sql.run("DELETE FROM sessions WHERE expires_at <= ?", {time - 1h});
    sql.run("DELETE FROM state_changes WHERE sequence <= ?", {time - 24h});
    sql.run("DELETE FROM operations WHERE finished_at <= ?", {time - (7 * 24h)});
}

}  // namespace berth::store
