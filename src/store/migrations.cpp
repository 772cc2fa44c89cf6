#include "store/migrations.hpp"

#include <array>

#include "base/text.hpp"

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
)"});

}  // namespace

void migrate(Sql& sql, std::optional<std::int64_t> up_to) {
    const std::int64_t newest = up_to.value_or(std::ssize(steps));
    sql.run("CREATE TABLE IF NOT EXISTS schema_versions (version BIGINT PRIMARY KEY)");
    const std::int64_t found = sql.run("SELECT MAX(version) FROM schema_versions").at(0).integer().value_or(0);
    if (found > newest) {
        throw Error(Code::failed_precondition, "the database has schema version " + std::to_string(found) +
                                                   ", and this Berth knows only " + std::to_string(newest) +
                                                   ": upgrade it");
    }
    for (std::int64_t version = found + 1; version <= newest; ++version) {
        sql.run("BEGIN");
        for (const std::string& statement : split(steps.at(version - 1), ';')) sql.run(statement);
        sql.run("INSERT INTO schema_versions VALUES (?)", {version});
        sql.run("COMMIT");
    }
}

}  // namespace berth::store
