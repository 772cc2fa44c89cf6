#include "store/queries/tenant_queries.hpp"

#include "model/templates/build.hpp"
#include "store/queries/records.hpp"

namespace berth::store {
namespace {

Value end_of(const ApiKey& key) { return nullable(key.revoked_at ? key.revoked_at : key.expires_at); }

/// For a key that is replaced under its id, and so never counts as revoked.
void void_tokens(Sql& sql, const std::string& org, const std::string& key_id) {
    sql.execute("DELETE FROM tokens WHERE key_id = ?", {key_id});
    // One at a time, since a command can have megabytes.
    for (const Row& row : sql.run("SELECT id FROM sessions WHERE org_id = ?", {org})) {
        Session session = find<Session>(sql, "sessions", row.text()).value_or(Session());
        if (session.key_id != key_id) continue;
        session.token_hash.clear();
        put(sql, session);
    }
}

}  // namespace

std::string set_admin_key(Sql& sql, const std::string& hash) {
    const Org org =
        find_org(sql, first_org_name)
            .value_or(Org{.id = sql.ids->uuid(), .name = first_org_name, .registries = {"*"}, .created_at = sql.now()});
    put(sql, org);
    if (!find_key(sql, first_key_id))
        add_key(sql,
                {.id = first_key_id,
                 .org = org.id,
                 .name = "admin.token",
                 .role = Role::host_operator,
                 .created_at = sql.now()},
                hash);
    if (!sql.run("UPDATE api_keys SET hash = ? WHERE id = ? AND hash <> ? RETURNING id", {hash, first_key_id, hash})
             .empty())
        void_tokens(sql, org.id, first_key_id);
    return org.id;
}

void put(Sql& sql, const Org& org) {
    sql.execute("INSERT INTO orgs VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record",
                {org.id, org.name, org.created_at, stored(sql, org)});
}

std::optional<Org> find_org(Sql& sql, const std::string& reference) {
    if (is_uuid(reference)) return find<Org>(sql, "orgs", to_lower(reference));
    return first_record<Org>(sql, "SELECT record FROM orgs WHERE name = ?", {reference});
}

std::vector<Org> all_orgs(Sql& sql) { return records<Org>(sql, "SELECT record FROM orgs ORDER BY name"); }

std::vector<std::string> holdings_of(Sql& sql, const std::string& org) {
    std::vector<std::string> kinds;
    const auto look = [&](const char* kind, const std::string& rows) {
        if (!sql.run("SELECT 1 FROM " + rows + " org_id = ? LIMIT 1", {org}).empty()) kinds.emplace_back(kind);
    };
    look("sandboxes", "sandboxes WHERE");
    look("snapshots", "snapshots WHERE");
    look("volumes", "volumes WHERE");
    look("secrets", "secrets WHERE");
    look("templates", "releases WHERE");
    look("builds under way", "builds WHERE finished_at IS NULL AND");
    look("cached build steps", "layers WHERE");
    if (std::ranges::any_of(all_warm_pools(sql), [&](const WarmPool& pool) { return pool.org == org && pool.enabled; }))
        kinds.emplace_back("warm pools");
    return kinds;
}

void erase_org(Sql& sql, const std::string& org) {
    for (const std::string table : {"api_keys", "templates", "egress_profiles", "warm_pools", "builds", "build_lines",
                                    "build_sources", "uploads", "state_changes", "org_usage"})
        sql.execute("DELETE FROM " + table + " WHERE org_id = ?", {org});
    sql.execute("DELETE FROM tokens WHERE subject = ?", {org});
    sql.execute("DELETE FROM orgs WHERE id = ?", {org});
}

void add_key(Sql& sql, const ApiKey& key, const std::string& hash) {
    sql.execute("INSERT INTO api_keys VALUES (?, ?, ?, ?, ?, ?, ?)",
                {key.id, key.org, hash, key.name, key.created_at, end_of(key), stored(sql, key)});
}

void update_key(Sql& sql, const ApiKey& key) {
    // So that a replica whose clock is behind does not take the revocation for a time to come.
    if (key.revoked_at) sql.execute("DELETE FROM tokens WHERE key_id = ?", {key.id});
    sql.execute("UPDATE api_keys SET ends_at = ?, record = ? WHERE id = ?", {end_of(key), stored(sql, key), key.id});
}

std::optional<ApiKey> key_with_hash(Sql& sql, const std::string& hash) {
    return first_record<ApiKey>(sql, "SELECT record FROM api_keys WHERE hash = ?", {hash});
}

std::optional<ApiKey> find_key(Sql& sql, const std::string& id) { return find<ApiKey>(sql, "api_keys", id); }

std::vector<ApiKey> keys_of(Sql& sql, const std::string& org) {
    return records<ApiKey>(sql, "SELECT record FROM api_keys WHERE org_id = ? ORDER BY created_at, id", {org});
}

void purge_keys(Sql& sql, Timestamp before) { sql.execute("DELETE FROM api_keys WHERE ends_at < ?", {before}); }

void put(Sql& sql, const TokenGrant& grant) {
    sql.execute("INSERT INTO tokens VALUES (?, ?, ?) ON CONFLICT (subject, key_id) DO NOTHING",
                {grant.subject, grant.key_id, grant.nonce});
}

std::vector<TokenGrant> token_grants(Sql& sql, const std::optional<std::string>& subject) {
    std::vector<TokenGrant> grants;
    for (const Row& row : sql.run("SELECT subject, key_id, nonce FROM tokens JOIN api_keys ON id = key_id "
                                  "WHERE (ends_at IS NULL OR ends_at > ?) AND subject " +
                                      std::string(subject ? "= ?" : "LIKE ?"),
                                  {sql.now(), subject.value_or("sbx%")}))
        grants.push_back({row.text(0), row.text(1), row.text(2)});
    return grants;
}

Charge charged_to(Sql& sql, const std::string& org) {
    // One statement, since every create runs it while it has the write lock.
    Charge total;
    for (const Row& row : sql.run(R"(
        SELECT '', '', places, vcpu, memory_mib, storage_mib FROM org_usage WHERE org_id = ? UNION ALL
        SELECT '', '', 0, 0, 0, SUM(storage_mib) FROM volumes WHERE org_id = ? UNION ALL
        SELECT '', '', 0, 0, 0, SUM(storage_mib) FROM releases WHERE org_id = ? UNION ALL
        SELECT '', '', 0, 0, 0, SUM(storage_mib) FROM layers WHERE org_id = ? UNION ALL
        SELECT '', '', 0, 0, 0, SUM(storage_mib) FROM uploads WHERE org_id = ? UNION ALL
        SELECT 'pool', record, 0, 0, 0, 0 FROM warm_pools WHERE org_id = ? UNION ALL
        SELECT 'build', record, 0, 0, 0, 0 FROM builds WHERE finished_at IS NULL AND org_id = ?)",
                                  std::vector<Value>(7, org))) {
        total = total.plus(charge_in(row, 2));
        if (row.text() == "pool") total = total.plus(from_json<WarmPool>(open_record(sql, row.text(1))).charge());
        if (row.text() == "build") total = total.plus(from_json<Build>(open_record(sql, row.text(1))).charge);
    }
    return total;
}

void require_quota(Sql& sql, const std::string& org, const Charge& more, const Charge& promised) {
    const std::optional<Org> found = find_org(sql, org);
    if (!found) throw Error(Code::unauthorized, "the organization has been deleted");
    if (found->quota == Quota() || more == Charge()) return;
    if (const auto objection = found->quota.objection(charged_to(sql, org).plus(promised), more))
        throw Error(*objection);
}

}  // namespace berth::store
