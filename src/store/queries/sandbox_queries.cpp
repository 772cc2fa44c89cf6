#include "store/queries/sandbox_queries.hpp"

#include "store/queries/records.hpp"

namespace berth::store {
namespace {

std::vector<SandboxId> ids_in(const std::vector<Row>& rows) {
    std::vector<SandboxId> ids(rows.size());
    std::ranges::transform(rows, ids.begin(), [](const Row& row) { return SandboxId::parse(row.text()); });
    return ids;
}

/// Records the change of state, and moves the organization's usage from what the row held to `charge`.
void account_for(Sql& sql, const Sandbox& sandbox, State state, const Charge& charge) {
    const Row old =
        sql.run(
               "SELECT COALESCE(state, ''), places, vcpu, memory_mib, storage_mib, (SELECT MAX(sequence) FROM "
               "state_changes) FROM (SELECT 1) AS one LEFT JOIN sandboxes ON id = ?",
               {sandbox.id.str()})
            .at(0);
    add_usage(sql, sandbox.org, charge.plus(charge_in(old, 1), -1));
    if (old.text() == name_of(state)) return;
    // From the clock, so that a number is not used again after the table has been emptied.
    const Timestamp time = sql.now();
    const StateChange change{
        std::max(time, old.integer(5).value_or(0) + 1), time, sandbox.id, name_of(state), old.text(), sandbox.note};
    sql.execute("INSERT INTO state_changes VALUES (?, ?, ?, ?, ?)",
                {change.sequence, sandbox.org, sandbox.spec.network.scope, sandbox.id.str(), stored(sql, change)});
    sql.written.topics.insert(changes_topic(sandbox.org));
}

/// Deletes some of the rows that `expired` selects. True if more may be left.
bool purge_some(Sql& sql, const std::string& table, const std::string& key, const std::string& expired,
                Timestamp time) {
    constexpr std::int64_t batch = 1000;
    return std::ssize(sql.run("DELETE FROM " + table + " WHERE (" + key + ") IN (SELECT " + key + " FROM " + table +
                                  " WHERE " + expired + " <= ? LIMIT ?) RETURNING 1",
                              {time, batch})) == batch;
}

/// For `lower(column) LIKE ? ESCAPE '!'`. In both databases, a column's `lower` changes only ASCII letters.
std::string containing(std::string_view word) {
    std::string pattern = "%";
    for (const char letter : to_lower(word)) {
        if (letter == '%' || letter == '_' || letter == '!') pattern += '!';
        pattern += letter;
    }
    return pattern + "%";
}

/// A short word, such as "db" or "42", occurs in many ids by chance, so it gets a pattern that matches none.
std::string id_containing(std::string_view word) { return word.size() < 6 ? "" : containing(word); }

void search_sandboxes(Listing& listing, const std::string& word) {
    const std::string condition =
        "(lower(name) LIKE ? ESCAPE '!' OR id LIKE ? ESCAPE '!' OR "
        "EXISTS (SELECT 1 FROM sandbox_metadata AS pair WHERE pair.sandbox_id = sandboxes.id AND ";
    // KEY=VALUE has to be equal, or else deleting what run=4 finds would take run=42 too.
    const bool is_pair = word.contains('=');
    listing.where(condition + (is_pair ? "pair.name || '=' || pair.value = ?))"
                                       : "lower(pair.name || '=' || pair.value) LIKE ? ESCAPE '!'))"),
                  {containing(word), id_containing(word), is_pair ? word : containing(word)});
}

/// The name of a deleted sandbox is only in the record, and the two databases share no operator for JSON.
void search_snapshots(Listing& listing, const std::string& word) {
    listing.where(
        "(lower(label) LIKE ? ESCAPE '!' OR id LIKE ? ESCAPE '!' OR sandbox_id LIKE ? ESCAPE '!' OR EXISTS "
        "(SELECT 1 FROM sandboxes WHERE sandboxes.id = snapshots.sandbox_id AND lower(name) LIKE ? ESCAPE '!') "
        "OR lower(record) LIKE ? ESCAPE '!')",
        {containing(word), id_containing(word), id_containing(word), containing(word),
         R"(%"sandbox_name":")" + containing(word) + R"(","was!_labelled":%)"});
}

}  // namespace

Value profiles_column(const Sandbox& sandbox) {
    const std::vector<std::string>& profiles = sandbox.spec.network.profiles;
    return sandbox.resident() && !profiles.empty() ? Value(encode(profiles)) : Value();
}

void put(Sql& sql, const Sandbox& sandbox, Changed changed) {
    const std::optional<Timestamp> due = sandbox.due_at();
    if (changed == Changed::timers)
        return sql.execute("UPDATE sandboxes SET due_at = ?, record = ? WHERE id = ?",
                           {nullable(due), stored(sql, sandbox), sandbox.id.str()});
    const Charge charge = sandbox.charge().plus(sandbox.booked.value_or(Charge()));
    account_for(sql, sandbox, sandbox.displayed(), charge);
    sql.execute(
        "INSERT INTO sandboxes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO "
        "UPDATE "
        "SET state = excluded.state, due_at = excluded.due_at, record = excluded.record, places = excluded.places, "
        "vcpu = excluded.vcpu, memory_mib = excluded.memory_mib, storage_mib = excluded.storage_mib, "
        "node_id = excluded.node_id, vm_id = excluded.vm_id, generation = excluded.generation, "
        "profiles = excluded.profiles, saved_id = excluded.saved_id, woke_from = excluded.woke_from",
        {sandbox.id.str(), sandbox.org, name_of(sandbox.displayed()),
         canonical_template_name(TemplateRef::parse(sandbox.spec.template_ref).name), sandbox.created_at, nullable(due),
         stored(sql, sandbox), sandbox.spec.network.scope, charge.sandboxes, charge.vcpu, charge.memory_mib,
         charge.storage_mib, sandbox.vm.empty() ? Value() : sandbox.placement.node_id, nullable(sandbox.vm),
         sandbox.resident() ? sandbox.generation : Value(), sandbox.spec.name ? Value(*sandbox.spec.name) : Value(),
         profiles_column(sandbox), nullable(sandbox.saved), nullable(sandbox.woke_from)});
    sql.written.topics.insert(sandbox.id.str());
    if (due) sql.written.due_at = std::min(*due, sql.written.due_at.value_or(*due));
}

void put_metadata(Sql& sql, const Sandbox& sandbox) {
    sql.execute("DELETE FROM sandbox_metadata WHERE sandbox_id = ?", {sandbox.id.str()});
    for (const auto& [name, value] : sandbox.spec.metadata) {
        sql.execute("INSERT INTO sandbox_metadata VALUES (?, ?, ?, ?)",
                    {sandbox.id.str(), sandbox.org, std::string(name),
                     value.is_string() ? std::string(value.get_string()) : to_text(value)});
    }
}

void erase_sandbox(Sql& sql, const Sandbox& sandbox) {
    const SandboxId& id = sandbox.id;
    account_for(sql, sandbox, State::deleted, {});
    sql.written.topics.insert(id.str());
    sql.execute("DELETE FROM sandboxes WHERE id = ?", {id.str()});
    sql.execute("DELETE FROM sandbox_metadata WHERE sandbox_id = ?", {id.str()});
    sql.execute("DELETE FROM sessions WHERE sandbox_id = ?", {id.str()});
    sql.execute("DELETE FROM tokens WHERE subject = ?", {id.str()});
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
    std::vector<Value> ids;
    ids.reserve(filter.ids.size());
    for (const SandboxId& id : filter.ids) ids.emplace_back(id.str());
    if (!ids.empty()) listing.where_in("id", ids);
    for (const std::string& word : filter.words) search_sandboxes(listing, word);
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

std::vector<Sandbox> sandboxes_with_profile(Sql& sql, const std::string& org, const std::string& profile) {
    std::vector<Sandbox> found;
    for (const Row& row :
         sql.run("SELECT id, profiles FROM sandboxes WHERE profiles IS NOT NULL AND org_id = ?", {org})) {
        if (std::ranges::count(decode<std::vector<std::string>>(row.text(1)), profile) != 0)
            found.push_back(get_sandbox(sql, {org}, SandboxId::parse(row.text())));
    }
    return found;
}

std::vector<Sandbox> resting_sandboxes_with_deadlines(Sql& sql) {
    return records<Sandbox>(
        sql, "SELECT record FROM sandboxes WHERE due_at IS NOT NULL AND state IN ('suspended', 'stopped')");
}

std::vector<DueSandbox> next_due_sandboxes(Sql& sql, std::int64_t limit) {
    std::vector<DueSandbox> due;
    for (const Row& row :
         sql.run("SELECT id, due_at FROM sandboxes WHERE due_at IS NOT NULL ORDER BY due_at LIMIT ?", {limit}))
        due.push_back({SandboxId::parse(row.text()), row.integer(1).value_or(0)});
    return due;
}

void put(Sql& sql, const Operation& operation) {
    sql.execute(
        "INSERT INTO operations VALUES (?, ?, ?, "
        "(SELECT COALESCE(MAX(turn), 0) + 1 FROM operations WHERE sandbox_id = ? AND finished_at IS NULL), ?, ?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE "
        "SET snapshot_id = excluded.snapshot_id, finished_at = excluded.finished_at, record = excluded.record",
        {operation.id.str(), operation.org, operation.sandbox.str(), operation.sandbox.str(),
         operation.input.snapshot.str(), operation.finished() ? Value(operation.updated_at) : Value(),
         stored(sql, operation), operation.scope});
    if (operation.sandbox.empty()) return;
    sql.written.topics.insert(operation.sandbox.str());
    if (operation.state == OperationState::queued) sql.written.queued.push_back(operation.sandbox);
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

Value label_column(const Snapshot& snapshot) { return snapshot.label ? Value(*snapshot.label) : Value(); }

void put(Sql& sql, const Snapshot& snapshot) {
    const std::int64_t storage_mib = snapshot.charge().storage_mib;
    const Row old = sql.run("SELECT MAX(storage_mib) FROM snapshots WHERE id = ?", {snapshot.id.str()}).at(0);
    add_usage(sql, snapshot.org, {.storage_mib = storage_mib - old.integer().value_or(0)});
    sql.execute(
        "INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
        "SET record = excluded.record, storage_mib = excluded.storage_mib, state = excluded.state, "
        "label = excluded.label",
        {snapshot.id.str(), snapshot.org, snapshot.sandbox.str(), snapshot.created_at, stored(sql, snapshot),
         snapshot.scope, storage_mib, name_of(snapshot.state), label_column(snapshot)});
}

void erase_snapshot(Sql& sql, const SnapshotId& id) {
    for (const Row& old : sql.run("DELETE FROM snapshots WHERE id = ? RETURNING org_id, storage_mib", {id.str()}))
        add_usage(sql, old.text(), {.storage_mib = -old.integer(1).value_or(0)});
}

Snapshot get_snapshot(Sql& sql, const Caller& caller, const SnapshotId& id) {
    return get<Snapshot>(sql, "snapshots", caller, id);
}

Page<Snapshot> list_snapshots(Sql& sql, const Caller& caller, const SnapshotFilter& filter, const PageRequest& page) {
    Listing listing("snapshots", caller);
    if (!filter.sandbox.empty()) listing.where("sandbox_id = ?", {filter.sandbox.str()});
    if (filter.label) listing.where("label = ?", {*filter.label});
    if (filter.scope) listing.where("scope = ?", {*filter.scope});
    if (filter.only_ready) listing.where("state = ?", {name_of(SnapshotState::ready)});
    for (const std::string& word : filter.words) search_snapshots(listing, word);
    return listing.fetch<Snapshot>(sql, page);
}

std::vector<Snapshot> snapshots_of(Sql& sql, const SandboxId& id) {
    return records<Snapshot>(sql, "SELECT record FROM snapshots WHERE sandbox_id = ? ORDER BY created_at DESC, id DESC",
                             {id.str()});
}

std::vector<Snapshot> all_snapshots(Sql& sql) { return records<Snapshot>(sql, "SELECT record FROM snapshots"); }

void put(Sql& sql, const Session& session) {
    sql.execute(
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
    // A few at a time, since one command can have megabytes.
    Page<Session> all{.next = page.after};
    do {
        PageRequest request = page;
        request.limit = std::min<std::int64_t>(page.limit - std::ssize(all.items), 8);
        request.after = all.next;
        Page<Session> part = Listing(listing).fetch<Session>(sql, request);
        for (Session& session : part.items) {
            const Command dropped = std::exchange(session.command, {});
            all.items.push_back(std::move(session));
        }
        all.next = part.next;
    } while (all.next && std::ssize(all.items) < page.limit);
    return all;
}

void put(Sql& sql, const Volume& volume) {
    sql.execute(
        "INSERT INTO volumes VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
        "SET record = excluded.record, storage_mib = excluded.storage_mib",
        {volume.id.str(), volume.org, volume.name, volume.created_at, stored(sql, volume), volume.scope,
         volume.size_mib});
}

void erase_volume(Sql& sql, const VolumeId& id) {
    sql.execute("DELETE FROM volumes WHERE id = ?", {id.str()});
    sql.execute("DELETE FROM tokens WHERE subject = ?", {id.str()});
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
    sql.execute("INSERT INTO warm_pools VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record",
                {pool.id.str(), pool.org, stored(sql, pool)});
}

std::vector<WarmPool> all_warm_pools(Sql& sql) { return records<WarmPool>(sql, "SELECT record FROM warm_pools"); }

std::optional<std::string> recall(Sql& sql, const Caller& caller, const Idempotency& key) {
    if (key.scope_hash.empty()) return std::nullopt;
    const std::vector<Row> rows =
        sql.run("SELECT fingerprint, result FROM idempotency WHERE org_id = ? AND scope_hash = ? AND expires_at > ?",
                {caller.org, key.scope_hash, sql.now()});
    if (rows.empty()) return std::nullopt;
    if (from_json<std::string>(open_record(sql, rows[0].text(0)).at("fingerprint")) != key.fingerprint) {
        throw Error(Code::idempotency_conflict, "this Idempotency-Key was used for a different request");
    }
    return rows[0].text(1);
}

void remember(Sql& sql, const Caller& caller, const Idempotency& key, const std::string& result) {
    if (key.scope_hash.empty()) return;
    sql.execute(
        "INSERT INTO idempotency VALUES (?, ?, ?, ?, ?) ON CONFLICT (org_id, scope_hash) DO UPDATE "
        "SET fingerprint = excluded.fingerprint, result = excluded.result, expires_at = excluded.expires_at",
        {caller.org, key.scope_hash, seal_record(sql, json::object{{"fingerprint", key.fingerprint}}), result,
         sql.now() + 24h});
}

bool purge_expired(Sql& sql, Timestamp time) {
    // Sessions go later than the keys, so that a repeated request still finds the session that it made.
    return purge_some(sql, "idempotency", "org_id, scope_hash", "expires_at", time) ||
           purge_some(sql, "sessions", "id", "expires_at", time - 1h) ||
           purge_some(sql, "state_changes", "sequence", "sequence", time - 24h) ||
           purge_some(sql, "operations", "id", "finished_at", time - (7 * 24h));
}

}  // namespace berth::store
