#include "store/queries/egress_queries.hpp"

#include "store/queries/records.hpp"

namespace berth::store {
namespace {

constexpr std::int64_t purge_batch = 5000;
constexpr std::size_t shortest_id_ending = 8;

/// For `LIKE ? ESCAPE '!'`.
std::string like_pattern(std::string_view text) {
    std::string pattern;
    for (const char c : text) {
        if (c == '%' || c == '_' || c == '!') pattern += '!';
        pattern += c == '*' ? '%' : c;
    }
    return pattern;
}

// The two databases share no operator for JSON, so these look at a record's text. No value there has a bare quote, so
// none can pass for a member's name.
void search_audit(Listing& listing, const Caller& caller, const AuditFilter& filter) {
    if (!filter.host.empty())
        listing.where("lower(record) LIKE ? ESCAPE '!'",
                      {R"(%"host":"%)" + like_pattern(to_lower(filter.host)) + R"(%","port":%)"});
    if (!filter.secret.empty())
        listing.where("replace(record, ?, '') <> record", {R"("secret":)" + to_text(json::value(filter.secret))});
    if (filter.sandbox_text.empty()) return;
    const std::string pattern = "%" + like_pattern(to_lower(filter.sandbox_text));
    listing.where(
        "(sandbox_id IN (SELECT id FROM sandboxes WHERE org_id = ? AND lower(name) LIKE ? ESCAPE '!') OR "
        "lower(record) LIKE ? ESCAPE '!' OR sandbox_id LIKE ? ESCAPE '!')",
        {caller.org, pattern + "%", R"(%"sandbox_name":")" + pattern + R"(%","sequence":%)",
         filter.sandbox_text.size() < shortest_id_ending ? "none" : pattern});
}

}  // namespace

void put(Sql& sql, const Secret& secret) {
    sql.execute("INSERT INTO secrets VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record",
                {secret.id.str(), secret.org, secret.name, secret.scope, secret.created_at, stored(sql, secret)});
}

void erase_secret(Sql& sql, const SecretId& id) { sql.execute("DELETE FROM secrets WHERE id = ?", {id.str()}); }

Secret get_secret(Sql& sql, const Caller& caller, const SecretId& id) {
    return get<Secret>(sql, "secrets", caller, id);
}

Page<Secret> list_secrets(Sql& sql, const Caller& caller, const std::optional<std::string>& name,
                          const PageRequest& page) {
    Listing listing("secrets", caller);
    if (name) listing.where("name = ?", {*name});
    return listing.fetch<Secret>(sql, page);
}

std::vector<Secret> all_secrets(Sql& sql) { return records<Secret>(sql, "SELECT record FROM secrets"); }

std::optional<Secret> resolve_secret(Sql& sql, const std::string& org, const std::string& scope,
                                     const std::string& reference) {
    const std::string column = is_uuid(reference) ? "id" : "name";
    std::optional<Secret> narrowest;
    for (Secret& secret :
         records<Secret>(sql, "SELECT record FROM secrets WHERE org_id = ? AND " + column + " = ?", {org, reference})) {
        if (within_scope(scope, secret.scope) && (!narrowest || secret.scope.size() > narrowest->scope.size()))
            narrowest = std::move(secret);
    }
    return narrowest;
}

void put(Sql& sql, const RootAuthority& root) {
    sql.execute("INSERT INTO authorities VALUES ('root', ?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record",
                {root.org, stored(sql, root)});
}

std::optional<RootAuthority> find_root_authority(Sql& sql) { return find<RootAuthority>(sql, "authorities", "root"); }

void put(Sql& sql, const Caller& caller, const EgressProfile& profile) {
    put_named(sql, "egress_profiles", caller, profile);
}

void erase_profile(Sql& sql, const Caller& caller, const std::string& name) {
    erase_named(sql, "egress_profiles", caller, name);
}

std::optional<EgressProfile> find_profile(Sql& sql, const Caller& caller, const std::string& name) {
    return find_named<EgressProfile>(sql, "egress_profiles", caller, name);
}

std::vector<EgressProfile> list_profiles(Sql& sql, const Caller& caller) {
    return records<EgressProfile>(sql, "SELECT record FROM egress_profiles WHERE org_id = ? ORDER BY name",
                                  {caller.org});
}

void append_audit(Sql& sql, const std::string& org, const std::string& scope, AuditRecord record,
                  std::optional<std::int64_t> keep) {
    record.sanitize();
    if (record.time == 0) record.time = sql.now();
    const Row last = sql.run(
                            "SELECT (SELECT MAX(sequence) FROM audit), (SELECT MAX(ordinal) FROM audit WHERE "
                            "sandbox_id = ? AND kind = ?), COALESCE((SELECT name FROM sandboxes WHERE id = ?), '')",
                            {record.sandbox.str(), name_of(record.kind), record.sandbox.str()})
                         .at(0);
    record.sandbox_name = last.text(2);
    // From the clock, so that a number is not used again after the log has been emptied.
    record.sequence = std::max(sql.now(), last.integer(0).value_or(0) + 1);
    const std::int64_t ordinal = last.integer(1).value_or(0) + 1;
    sql.execute("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                {record.sequence, org, record.sandbox.str(), name_of(record.kind), ordinal, record.time,
                 stored(sql, record), scope});
    if (keep && ordinal > *keep)
        sql.execute("DELETE FROM audit WHERE sandbox_id = ? AND kind = ? AND ordinal <= ?",
                    {record.sandbox.str(), name_of(record.kind), ordinal - *keep});
    sql.written.topics.insert(audit_topic(org));
}

bool merge_audit(Sql& sql, const AuditRecord& record) {
    // The first usually fits, so each is decoded only in its turn.
    for (const Row& row :
         sql.run("SELECT record FROM audit WHERE sandbox_id = ? AND kind = ? ORDER BY ordinal DESC LIMIT 16",
                 {record.sandbox.str(), name_of(record.kind)})) {
        auto summary = from_json<AuditRecord>(open_record(sql, row.text()));
        if (summary.time + AuditBuffer::summary_interval < record.time || summary.reason != record.reason ||
            !summary.absorb(record))
            continue;
        sql.execute("UPDATE audit SET record = ? WHERE sequence = ?", {stored(sql, summary), summary.sequence});
        return true;
    }
    return false;
}

bool purge_audit(Sql& sql, Timestamp before) {
    sql.execute("DELETE FROM audit WHERE sequence IN (SELECT sequence FROM audit WHERE at < ? LIMIT ?)",
                {before, purge_batch});
    return !sql.run("SELECT 1 FROM audit WHERE at < ? LIMIT 1", {before}).empty();
}

std::vector<AuditRecord> list_audit(Sql& sql, const Caller& caller, const AuditFilter& filter) {
    Listing listing("audit", caller);
    if (!filter.sandbox.empty()) listing.where("sandbox_id = ?", {filter.sandbox.str()});
    std::vector<Value> kinds(filter.kinds.size());
    std::ranges::transform(filter.kinds, kinds.begin(), name_of<AuditKind>);
    if (!kinds.empty()) listing.where_in("kind", kinds);
    if (filter.since) listing.where("at >= ?", {*filter.since});
    search_audit(listing, caller, filter);
    return listing.by_sequence<AuditRecord>(sql, filter.before, filter.after, filter.limit);
}

std::map<SandboxId, std::string> sandbox_names(Sql& sql, const Caller& caller, const std::set<SandboxId>& ids) {
    std::map<SandboxId, std::string> names;
    for (const SandboxId& id : ids) {
        for (const Row& row :
             sql.run("SELECT COALESCE(name, '') FROM sandboxes WHERE id = ? AND org_id = ?", {id.str(), caller.org}))
            names[id] = row.text();
    }
    return names;
}

}  // namespace berth::store
