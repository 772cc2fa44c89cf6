#include "store/object_queries.hpp"

#include "store/records.hpp"
#include "store/tenant_queries.hpp"

namespace berth::store {
namespace {

template <class T>
std::vector<T> owned(Sql& sql, const std::string& table, const std::string& org) {
    return records<T>(sql, "SELECT record FROM " + table + " WHERE org_id = ?", {org});
}

}  // namespace

NamedSnapshots snapshots_named_by(Sql& sql, const std::string& org) {
    NamedSnapshots named;
    for (const Sandbox& sandbox : owned<Sandbox>(sql, "sandboxes", org)) {
        named.needed.insert(sandbox.saved);
        named.spared.insert(sandbox.woke_from);
    }
    for (const Snapshot& snapshot : owned<Snapshot>(sql, "snapshots", org)) {
        if (snapshot.state == SnapshotState::ready) named.needed.insert(snapshot.id);
        if (snapshot.state == SnapshotState::creating) named.spared.insert(snapshot.id);
    }
    for (const Volume& volume : owned<Volume>(sql, "volumes", org)) named.needed.insert(volume.content);
    for (const Release& release : owned<Release>(sql, "releases", org)) named.needed.insert(release.disk);
    named.needed.erase(SnapshotId());
    return named;
}

void note_shelf(Sql& sql, const std::string& org) {
    sql.run("INSERT INTO shelves VALUES (?, 0) ON CONFLICT (org_id) DO NOTHING", {org});
}

std::int64_t sweeps_of(Sql& sql, const std::string& org) {
    return sql.run("SELECT MAX(sweeps) FROM shelves WHERE org_id = ?", {org}).at(0).integer().value_or(0);
}

void count_sweep(Sql& sql, const std::string& org) {
    note_shelf(sql, org);
    // The time, so that a database from a backup repeats no number that a worker remembers.
    sql.run("UPDATE shelves SET sweeps = ? WHERE org_id = ?", {std::max(sweeps_of(sql, org) + 1, now()), org});
}

void put(Sql& sql, const Caller& caller, const std::string& name, const Upload& upload) {
    const Upload old = find_named<Upload>(sql, "uploads", caller, name).value_or(Upload());
    require_quota(sql, caller.org, {.storage_mib = upload.storage_mib - old.storage_mib});
    if (!upload.object.empty()) note_shelf(sql, caller.org);
    put_used(sql, "uploads", caller, name, upload);
}

void erase_uploads(Sql& sql, const Caller& caller) { sql.run("DELETE FROM uploads WHERE org_id = ?", {caller.org}); }

std::optional<Upload> use_upload(Sql& sql, const Caller& caller, const std::string& name) {
    return use_named<Upload>(sql, "uploads", caller, name);
}

std::set<std::string> expire_uploads(Sql& sql, Timestamp unused_since) {
    sql.run("DELETE FROM uploads WHERE used_at < ?", {unused_since});
    std::set<std::string> kept;
    for (const Upload& upload : records<Upload>(sql, "SELECT record FROM uploads")) kept.insert(upload.object);
    return kept;
}

std::vector<std::string> orgs_with_shelves(Sql& sql) {
    std::vector<std::string> orgs;
    for (const Row& row : sql.run("SELECT id FROM orgs UNION SELECT org_id FROM shelves")) orgs.push_back(row.text());
    return orgs;
}

}  // namespace berth::store
