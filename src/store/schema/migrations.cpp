#include "store/schema/migrations.hpp"

#include <array>

#include "base/log.hpp"
#include "store/queries/cluster_queries.hpp"
#include "store/queries/egress_queries.hpp"
#include "store/queries/records.hpp"
#include "store/queries/template_queries.hpp"
#include "store/sql/keyring.hpp"
#include "store/sql/sealing.hpp"

namespace berth::store {
namespace {

// A `record` column holds a struct of model/ as JSON. The other columns repeat what queries look for.
constexpr auto steps = std::to_array<std::string_view>({R"(
    CREATE TABLE orgs (id TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, created_at BIGINT NOT NULL);
    CREATE TABLE api_keys (
        id TEXT PRIMARY KEY, org_id TEXT NOT NULL, hash TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
        created_at BIGINT NOT NULL);

    CREATE TABLE sandboxes (
        id TEXT PRIMARY KEY, org_id TEXT NOT NULL, state TEXT NOT NULL, template TEXT NOT NULL,
        created_at BIGINT NOT NULL, due_at BIGINT, record TEXT NOT NULL);
    CREATE INDEX sandboxes_by_age ON sandboxes (org_id, created_at, id);
    CREATE INDEX sandboxes_by_due ON sandboxes (due_at);
    CREATE TABLE sandbox_metadata (
        sandbox_id TEXT NOT NULL, org_id TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (sandbox_id, name));

    CREATE TABLE operations (
        id TEXT PRIMARY KEY, org_id TEXT NOT NULL, sandbox_id TEXT NOT NULL, turn BIGINT NOT NULL,
        snapshot_id TEXT NOT NULL, finished_at BIGINT, record TEXT NOT NULL);
    CREATE INDEX operations_waiting ON operations (sandbox_id, turn) WHERE finished_at IS NULL;
    CREATE INDEX operations_by_end ON operations (finished_at) WHERE finished_at IS NOT NULL;

    CREATE TABLE snapshots (
        id TEXT PRIMARY KEY, org_id TEXT NOT NULL, sandbox_id TEXT NOT NULL, created_at BIGINT NOT NULL,
        record TEXT NOT NULL);
    CREATE INDEX snapshots_by_age ON snapshots (org_id, created_at, id);
    CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox_id, created_at, id);

    CREATE TABLE sessions (
        id TEXT PRIMARY KEY, org_id TEXT NOT NULL, sandbox_id TEXT NOT NULL, created_at BIGINT NOT NULL,
        expires_at BIGINT NOT NULL, record TEXT NOT NULL);
    CREATE INDEX sessions_by_sandbox ON sessions (sandbox_id, created_at, id);

    CREATE TABLE idempotency (
        org_id TEXT NOT NULL, scope_hash TEXT NOT NULL, fingerprint TEXT NOT NULL, result TEXT NOT NULL,
        expires_at BIGINT NOT NULL, PRIMARY KEY (org_id, scope_hash));

    CREATE TABLE warm_pools (id TEXT PRIMARY KEY, org_id TEXT NOT NULL, record TEXT NOT NULL)
)",
                                                        R"(
    CREATE TABLE secrets (
        id TEXT PRIMARY KEY, org_id TEXT NOT NULL, name TEXT NOT NULL, scope TEXT NOT NULL,
        created_at BIGINT NOT NULL, record TEXT NOT NULL, UNIQUE (org_id, name, scope));
    CREATE TABLE authorities (id TEXT PRIMARY KEY, org_id TEXT NOT NULL, record TEXT NOT NULL);
    CREATE TABLE egress_profiles (
        org_id TEXT NOT NULL, name TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (org_id, name));
    CREATE TABLE templates (
        org_id TEXT NOT NULL, name TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (org_id, name));

    CREATE TABLE audit (
        sequence BIGINT PRIMARY KEY, org_id TEXT NOT NULL, sandbox_id TEXT NOT NULL, kind TEXT NOT NULL,
        ordinal BIGINT NOT NULL, at BIGINT NOT NULL, record TEXT NOT NULL);
    CREATE INDEX audit_by_sandbox ON audit (sandbox_id, kind, ordinal);
    CREATE INDEX audit_by_kind ON audit (org_id, kind, sequence);
    CREATE INDEX audit_by_age ON audit (at)
)",
                                                        R"(
    CREATE TABLE volumes (
        id TEXT PRIMARY KEY, org_id TEXT NOT NULL, name TEXT NOT NULL, created_at BIGINT NOT NULL,
        record TEXT NOT NULL, UNIQUE (org_id, name));
    CREATE TABLE releases (
        id TEXT PRIMARY KEY, org_id TEXT NOT NULL, name TEXT NOT NULL, created_at BIGINT NOT NULL,
        record TEXT NOT NULL);
    CREATE INDEX releases_by_name ON releases (org_id, name);
    CREATE TABLE builds (
        id TEXT PRIMARY KEY, org_id TEXT NOT NULL, name TEXT NOT NULL, created_at BIGINT NOT NULL,
        finished_at BIGINT, record TEXT NOT NULL);
    CREATE TABLE build_lines (
        build_id TEXT NOT NULL, org_id TEXT NOT NULL, sequence BIGINT NOT NULL, record TEXT NOT NULL,
        PRIMARY KEY (build_id, sequence));
    CREATE TABLE layers (
        org_id TEXT NOT NULL, name TEXT NOT NULL, used_at BIGINT NOT NULL, record TEXT NOT NULL,
        PRIMARY KEY (org_id, name));
    ALTER TABLE sessions ADD COLUMN kind TEXT NOT NULL DEFAULT 'process';
    ALTER TABLE sessions ADD COLUMN token_hash TEXT;
    CREATE INDEX sessions_by_token ON sessions (token_hash);
    CREATE INDEX operations_by_sandbox ON operations (sandbox_id, id)
)",
                                                        R"(
    CREATE TABLE installation (id TEXT PRIMARY KEY);
    ALTER TABLE orgs ADD COLUMN record TEXT NOT NULL DEFAULT '';
    UPDATE orgs SET record =
        '{"id":"' || id || '","name":"' || name || '","registries":["*"],"created_at":' || created_at || '}';
    ALTER TABLE api_keys ADD COLUMN ends_at BIGINT;
    ALTER TABLE api_keys ADD COLUMN record TEXT NOT NULL DEFAULT '';
    UPDATE api_keys SET record = '{"id":"' || id || '","org":"' || org_id ||
        '","name":"admin.token","role":"host_operator","created_at":' || created_at || '}';
    CREATE INDEX api_keys_by_org ON api_keys (org_id, created_at, id);

    ALTER TABLE sandboxes ADD COLUMN scope TEXT NOT NULL DEFAULT '/';
    ALTER TABLE sandboxes ADD COLUMN places BIGINT NOT NULL DEFAULT 1;
    ALTER TABLE sandboxes ADD COLUMN vcpu BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE sandboxes ADD COLUMN memory_mib BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE sandboxes ADD COLUMN storage_mib BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE operations ADD COLUMN scope TEXT NOT NULL DEFAULT '/';
    ALTER TABLE snapshots ADD COLUMN scope TEXT NOT NULL DEFAULT '/';
    ALTER TABLE snapshots ADD COLUMN storage_mib BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE volumes ADD COLUMN scope TEXT NOT NULL DEFAULT '/';
    ALTER TABLE volumes ADD COLUMN storage_mib BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE releases ADD COLUMN storage_mib BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE audit ADD COLUMN scope TEXT NOT NULL DEFAULT '/'
)",
                                                        "CREATE TABLE shelves (org_id TEXT PRIMARY KEY)",
                                                        R"(
    CREATE TABLE nodes (id TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE replicas (number BIGINT PRIMARY KEY, record TEXT);
    CREATE TABLE claims (name TEXT NOT NULL, replica BIGINT NOT NULL, PRIMARY KEY (name, replica));
    CREATE TABLE uploads (
        org_id TEXT NOT NULL, name TEXT NOT NULL, used_at BIGINT NOT NULL, record TEXT NOT NULL,
        PRIMARY KEY (org_id, name));
    ALTER TABLE shelves ADD COLUMN sweeps BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE sandboxes ADD COLUMN node_id TEXT;
    ALTER TABLE sandboxes ADD COLUMN vm_id TEXT;
    ALTER TABLE sandboxes ADD COLUMN generation BIGINT;
    CREATE INDEX sandboxes_by_node ON sandboxes (node_id)
)",
                                                        R"(
    CREATE TABLE state_changes (
        sequence BIGINT PRIMARY KEY, org_id TEXT NOT NULL, scope TEXT NOT NULL, sandbox_id TEXT NOT NULL,
        record TEXT NOT NULL);
    CREATE INDEX state_changes_by_org ON state_changes (org_id, sequence);
    CREATE INDEX state_changes_by_sandbox ON state_changes (sandbox_id, sequence)
)",
                                                        // 0.1.0 checks the schema's version only before it adds its
                                                        // row, and cannot add one to this table.
                                                        R"(
    CREATE TABLE members (number BIGINT PRIMARY KEY, record TEXT, version TEXT NOT NULL);
    INSERT INTO members SELECT number, record, '0.1.0' FROM replicas;
    DROP TABLE replicas;
    ALTER TABLE members RENAME TO replicas;
    ALTER TABLE sandboxes ADD COLUMN name TEXT;
    CREATE INDEX sandboxes_by_name ON sandboxes (org_id, name);
    CREATE TABLE tokens (subject TEXT NOT NULL, key_id TEXT NOT NULL, nonce TEXT NOT NULL, PRIMARY KEY (subject, key_id));
    ALTER TABLE layers ADD COLUMN storage_mib BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE uploads ADD COLUMN storage_mib BIGINT NOT NULL DEFAULT 0;
    UPDATE idempotency SET fingerprint = '{"fingerprint":"' || fingerprint || '"}'
)",
                                                        R"(
    CREATE TABLE org_usage (
        org_id TEXT PRIMARY KEY, places BIGINT NOT NULL, vcpu BIGINT NOT NULL, memory_mib BIGINT NOT NULL,
        storage_mib BIGINT NOT NULL);
    ALTER TABLE sandboxes ADD COLUMN profiles TEXT;
    ALTER TABLE sandboxes ADD COLUMN saved_id TEXT;
    ALTER TABLE sandboxes ADD COLUMN woke_from TEXT;
    ALTER TABLE snapshots ADD COLUMN state TEXT NOT NULL DEFAULT 'ready';
    CREATE INDEX sandboxes_with_profiles ON sandboxes (org_id) WHERE profiles IS NOT NULL;
    CREATE INDEX sandboxes_by_saved ON sandboxes (saved_id) WHERE saved_id IS NOT NULL;
    CREATE INDEX sessions_by_end ON sessions (expires_at);
    CREATE INDEX idempotency_by_end ON idempotency (expires_at);
    CREATE INDEX builds_under_way ON builds (org_id) WHERE finished_at IS NULL
)",
                                                        R"(
    CREATE TABLE indexes (
        name TEXT PRIMARY KEY, org_id TEXT NOT NULL, snapshot_id TEXT NOT NULL, state TEXT NOT NULL,
        parents TEXT NOT NULL, kinship TEXT NOT NULL);
    CREATE INDEX indexes_by_org ON indexes (org_id);
    CREATE INDEX indexes_by_snapshot ON indexes (snapshot_id);
    CREATE TABLE families (
        snapshot_id TEXT NOT NULL, family TEXT NOT NULL, org_id TEXT NOT NULL, joined_at BIGINT NOT NULL,
        PRIMARY KEY (snapshot_id, family));
    CREATE INDEX families_by_name ON families (org_id, family, joined_at);
    CREATE TABLE bases (recipe TEXT PRIMARY KEY, upload TEXT NOT NULL, record TEXT NOT NULL);
    CREATE INDEX sandboxes_by_waking ON sandboxes (woke_from) WHERE woke_from IS NOT NULL;
    ALTER TABLE shelves ADD COLUMN packs_only BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE shelves DROP COLUMN sweeps
)",
                                                        R"(
    ALTER TABLE snapshots ADD COLUMN label TEXT;
    CREATE INDEX snapshots_by_label ON snapshots (org_id, label, created_at) WHERE label IS NOT NULL;
    CREATE TABLE build_sources (build_id TEXT PRIMARY KEY, org_id TEXT NOT NULL, record TEXT NOT NULL);
    CREATE INDEX builds_by_time ON builds (org_id, created_at)
)"});

/// The part of step 4 that has to read the records.
void fill_in_charges(Sql& sql) {
    for (const Sandbox& sandbox : all_sandboxes(sql)) {
        const Charge charge = sandbox.charge();
        sql.run("UPDATE sandboxes SET scope = ?, vcpu = ?, memory_mib = ?, storage_mib = ? WHERE id = ?",
                {sandbox.spec.network.scope, charge.vcpu, charge.memory_mib, charge.storage_mib, sandbox.id.str()});
    }
    const auto set_storage = [&](const std::string& table, const std::string& id, std::int64_t size) {
        sql.run("UPDATE " + table + " SET storage_mib = ? WHERE id = ?", {size, id});
    };
    for (const Snapshot& snapshot : all_snapshots(sql))
        set_storage("snapshots", snapshot.id.str(), snapshot.charge().storage_mib);
    for (const Volume& volume : all_volumes(sql)) set_storage("volumes", volume.id.str(), volume.size_mib);
    for (const Release& release : all_releases(sql))
        set_storage("releases", release.id.str(), release.charge().storage_mib);
}

/// Likewise for step 6.
void fill_in_nodes(Sql& sql) {
    for (const Sandbox& sandbox : all_sandboxes(sql)) {
        if (!sandbox.vm.empty())
            sql.run("UPDATE sandboxes SET node_id = 'local', vm_id = ? WHERE id = ?",
                    {sandbox.vm.str(), sandbox.id.str()});
    }
}

/// Likewise for step 8.
void fill_in_names(Sql& sql) {
    for (const Sandbox& sandbox : all_sandboxes(sql)) {
        if (sandbox.spec.name)
            sql.run("UPDATE sandboxes SET name = ? WHERE id = ?", {*sandbox.spec.name, sandbox.id.str()});
    }
}

/// Likewise. The audit log says who made a secret, until that record expires.
void fill_in_makers(Sql& sql) {
    for (Secret& secret : all_secrets(sql)) {
        const AuditFilter filter{
            .kinds = {AuditKind::secret_changed}, .since = secret.created_at, .after = 0, .limit = 20};
        const std::string words = "created: version 1 in scope " + secret.scope + ",";
        const std::vector<AuditRecord> log = list_audit(sql, {secret.org}, filter);
        const auto created = std::ranges::find_if(log, [&](const AuditRecord& record) {
            return record.secret == secret.name && record.reason.starts_with(words);
        });
        if (created == log.end()) continue;
        secret.made_by = created->actor;
        put(sql, secret);
    }
}

/// Likewise. The table says, even after a crash, that the files may still hold what is now sealed.
void seal_plain_values(Sql& sql) {
    reseal_records(sql);
    sql.run("CREATE TABLE needs_vacuum (id BIGINT)");
}

/// The part of step 9 that has to read the records.
void fill_in_references(Sql& sql) {
    for (const Sandbox& sandbox : all_sandboxes(sql)) {
        // The sandboxes of a lost worker now keep their charge, and step 6 has left the generation out.
        const Charge charge = sandbox.charge().plus(sandbox.booked.value_or(Charge()));
        sql.run(
            "UPDATE sandboxes SET profiles = ?, saved_id = ?, woke_from = ?, vcpu = ?, memory_mib = ?, generation = ? "
            "WHERE id = ?",
            {profiles_column(sandbox), nullable(sandbox.saved), nullable(sandbox.woke_from), charge.vcpu,
             charge.memory_mib, sandbox.resident() ? sandbox.generation : Value(), sandbox.id.str()});
    }
    sql.run(R"(
        INSERT INTO org_usage SELECT org_id, SUM(places), SUM(vcpu), SUM(memory_mib), SUM(storage_mib) FROM (
            SELECT org_id, places, vcpu, memory_mib, storage_mib FROM sandboxes UNION ALL
            SELECT org_id, 0, 0, 0, storage_mib FROM snapshots) AS charges GROUP BY org_id)");
    for (const Snapshot& snapshot : all_snapshots(sql))
        sql.run("UPDATE snapshots SET state = ? WHERE id = ?", {name_of(snapshot.state), snapshot.id.str()});
}

/// Likewise for step 11.
void fill_in_labels(Sql& sql) {
    for (const Snapshot& snapshot : all_snapshots(sql))
        sql.run("UPDATE snapshots SET label = ? WHERE id = ?", {label_column(snapshot), snapshot.id.str()});
}

/// What the step to `version` does besides its statements.
void convert_records(Sql& sql, std::int64_t version, bool is_new) {
    if (version == 4) fill_in_charges(sql);
    if (version == 6) fill_in_nodes(sql);
    if (version == 8) fill_in_names(sql);
    if (version == 8) fill_in_makers(sql);
    if (version == 8 && !is_new) seal_plain_values(sql);
    if (version == 9) fill_in_references(sql);
    if (version == 11) fill_in_labels(sql);
}

/// A full disk must not keep the server from starting, since deleting sandboxes is the cure.
void vacuum_if_needed(Sql& sql) {
    if (!sql.has_table("needs_vacuum")) return;
    try {
        sql.vacuum();
        transact(sql, [&] { sql.run("DROP TABLE IF EXISTS needs_vacuum"); });
    } catch (const Error& error) {
        log::warn(std::string("the database's files keep old plain values until the next start: ") + error.what());
    }
}

/// Throws if it is above `newest`.
std::int64_t known_version(Sql& sql, std::int64_t newest) {
    const std::int64_t found = sql.run("SELECT MAX(version) FROM schema_versions").at(0).integer().value_or(0);
    if (found <= newest) return found;
    throw Error(Code::failed_precondition, "the database has schema version " + std::to_string(found) +
                                               ", and this Berth knows only " + std::to_string(newest) +
                                               ": upgrade it");
}

}  // namespace

void migrate(Sql& sql, std::optional<std::int64_t> up_to) {
    const std::int64_t newest = up_to.value_or(std::ssize(steps));
    transact(sql, [&] {
        sql.run("CREATE TABLE IF NOT EXISTS schema_versions (version BIGINT PRIMARY KEY)");
        const std::int64_t found = known_version(sql, newest);
        if (found < newest) load_keys(sql);
        for (std::int64_t version = found + 1; version <= newest; ++version) {
            for (const std::string& statement : split(steps.at(version - 1), ';')) sql.run(statement);
            convert_records(sql, version, found == 0);
            sql.run("INSERT INTO schema_versions VALUES (?)", {version});
        }
        if (found < newest && sql.has_table("replicas")) evict_replicas(sql);
    });
    vacuum_if_needed(sql);
}

void load_keys(Sql& sql) {
    const std::optional<RootAuthority> root = sql.has_table("authorities") ? find_root_authority(sql) : std::nullopt;
    if (!root) return;
    sql.keyring->load(true);
    sql.keyring->open(root->key, root_label);
}

void require_known_schema(Sql& sql) { known_version(sql, std::ssize(steps)); }

}  // namespace berth::store
