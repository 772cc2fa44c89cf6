#include "store/queries/template_queries.hpp"

#include <set>

#include "store/queries/records.hpp"

namespace berth::store {

void put(Sql& sql, const Caller& caller, const TemplateSettings& settings) {
    put_named(sql, "templates", caller, settings);
}

void erase_template(Sql& sql, const Caller& caller, const std::string& name) {
    erase_named(sql, "templates", caller, name);
}

std::optional<TemplateSettings> find_template(Sql& sql, const Caller& caller, const std::string& name) {
    const auto found = find_named<TemplateSettings>(sql, "templates", caller, name);
    return found || name != "base" ? found : TemplateSettings{name};
}

std::vector<TemplateSettings> list_templates(Sql& sql, const Caller& caller) {
    auto all = records<TemplateSettings>(sql, "SELECT record FROM templates WHERE org_id = ?", {caller.org});
    if (std::ranges::count(all, "base", &TemplateSettings::name) == 0) all.push_back({"base"});
    std::ranges::sort(all, {}, &TemplateSettings::name);
    return all;
}

void put(Sql& sql, const Release& release) {
    sql.execute(
        "INSERT INTO releases VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record",
        {release.id.str(), release.org, release.name, release.created_at, stored(sql, release),
         release.charge().storage_mib});
}

void erase_release(Sql& sql, const ReleaseId& id) { sql.execute("DELETE FROM releases WHERE id = ?", {id.str()}); }

Release get_release(Sql& sql, const Caller& caller, const ReleaseId& id) {
    return get<Release>(sql, "releases", caller, id);
}

std::vector<Release> releases_of(Sql& sql, const Caller& caller, const std::string& name) {
    return records<Release>(sql, "SELECT record FROM releases WHERE org_id = ? AND name = ? ORDER BY created_at DESC",
                            {caller.org, name});
}

std::vector<Release> all_releases(Sql& sql) { return records<Release>(sql, "SELECT record FROM releases"); }

void put(Sql& sql, const Build& build) {
    sql.execute(
        "INSERT INTO builds VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
        "SET created_at = excluded.created_at, finished_at = excluded.finished_at, record = excluded.record",
        {build.id.str(), build.org, build.name, build.created_at, build.finished() ? Value(build.updated_at) : Value(),
         stored(sql, build)});
}

Build get_build(Sql& sql, const Caller& caller, const BuildId& id) { return get<Build>(sql, "builds", caller, id); }

Page<Build> list_builds(Sql& sql, const Caller& caller, const std::optional<std::string>& name,
                        const PageRequest& page) {
    Listing listing("builds", {caller.org});
    if (name) listing.where("name = ?", {*name});
    return listing.fetch<Build>(sql, page);
}

std::vector<Build> unfinished_builds(Sql& sql) {
    return records<Build>(sql, "SELECT record FROM builds WHERE finished_at IS NULL");
}

void put_source(Sql& sql, const Build& build, const BuildSource& source) {
    sql.execute("INSERT INTO build_sources VALUES (?, ?, ?)", {build.id.str(), build.org, stored(sql, source)});
}

std::optional<BuildSource> find_source(Sql& sql, const BuildId& id) {
    return first_record<BuildSource>(sql, "SELECT record FROM build_sources WHERE build_id = ?", {id.str()});
}

std::optional<BuildLine> last_line(Sql& sql, const BuildId& id) {
    return first_record<BuildLine>(
        sql, "SELECT record FROM build_lines WHERE build_id = ? ORDER BY sequence DESC LIMIT 1", {id.str()});
}

void append_line(Sql& sql, const Build& build, const BuildLine& line) {
    sql.execute("INSERT INTO build_lines VALUES (?, ?, ?, ?)",
                {build.id.str(), build.org, line.sequence, stored(sql, line)});
}

std::vector<BuildLine> lines_after(Sql& sql, const BuildId& id, std::int64_t sequence, std::int64_t limit) {
    return records<BuildLine>(
        sql, "SELECT record FROM build_lines WHERE build_id = ? AND sequence > ? ORDER BY sequence LIMIT ?",
        {id.str(), sequence, limit});
}

void purge_builds(Sql& sql, Timestamp ended_before) {
    for (const std::string table : {"build_lines", "build_sources"})
        sql.execute("DELETE FROM " + table + " WHERE build_id IN (SELECT id FROM builds WHERE finished_at <= ?)",
                    {ended_before});
    sql.execute("DELETE FROM builds WHERE finished_at <= ?", {ended_before});
}

void put(Sql& sql, const Caller& caller, const Layer& layer) { put_used(sql, "layers", caller, layer.key, layer); }

std::optional<Layer> use_layer(Sql& sql, const Caller& caller, const std::string& key) {
    return use_named<Layer>(sql, "layers", caller, key);
}

std::vector<Layer> all_layers(Sql& sql) { return records<Layer>(sql, "SELECT record FROM layers"); }

void erase_layers_on(Sql& sql, const std::set<SnapshotId>& disks) {
    for (const Row& row : sql.run("SELECT record, org_id, name FROM layers")) {
        if (disks.contains(decode<Layer>(row.text()).disk)) erase_named(sql, "layers", {row.text(1)}, row.text(2));
    }
}

std::vector<Layer> expire_layers(Sql& sql, const Caller& caller, Timestamp time, std::int64_t keep) {
    std::vector<Layer> expired;
    for (const Row& row :
         sql.run("SELECT record, used_at FROM layers WHERE org_id = ? ORDER BY used_at DESC", {caller.org})) {
        if (keep-- > 0 && row.integer(1) >= time) continue;
        erase_named(sql, "layers", caller, expired.emplace_back(decode<Layer>(row.text())).key);
    }
    return expired;
}

}  // namespace berth::store
