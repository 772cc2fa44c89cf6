// The queries for templates, their releases and builds, and the cache of steps.
#pragma once

#include <set>

#include "model/templates/build.hpp"
#include "store/queries/sandbox_queries.hpp"

namespace berth::store {

void put(Sql& sql, const Caller& caller, const TemplateSettings& settings);
void erase_template(Sql& sql, const Caller& caller, const std::string& name);

/// `base` always exists.
std::optional<TemplateSettings> find_template(Sql& sql, const Caller& caller, const std::string& name);
std::vector<TemplateSettings> list_templates(Sql& sql, const Caller& caller);

void put(Sql& sql, const Release& release);
void erase_release(Sql& sql, const ReleaseId& id);
Release get_release(Sql& sql, const Caller& caller, const ReleaseId& id);

/// The newest first. Those of `base` are not stored.
std::vector<Release> releases_of(Sql& sql, const Caller& caller, const std::string& name);
std::vector<Release> all_releases(Sql& sql);

void put(Sql& sql, const Build& build);
Build get_build(Sql& sql, const Caller& caller, const BuildId& id);
Page<Build> list_builds(Sql& sql, const Caller& caller, const std::optional<std::string>& name,
                        const PageRequest& page);
std::vector<Build> unfinished_builds(Sql& sql);
void put_source(Sql& sql, const Build& build, const BuildSource& source);
std::optional<BuildSource> find_source(Sql& sql, const BuildId& id);
std::optional<BuildLine> last_line(Sql& sql, const BuildId& id);
void append_line(Sql& sql, const Build& build, const BuildLine& line);
std::vector<BuildLine> lines_after(Sql& sql, const BuildId& id, std::int64_t sequence, std::int64_t limit);
void purge_builds(Sql& sql, Timestamp ended_before);

/// Both count as a use.
void put(Sql& sql, const Caller& caller, const Layer& layer);
std::optional<Layer> use_layer(Sql& sql, const Caller& caller, const std::string& key);
std::vector<Layer> all_layers(Sql& sql);

void erase_layers_on(Sql& sql, const std::set<SnapshotId>& disks);

/// Erases and returns those last used before `time`, and all but the `keep` that were used last.
std::vector<Layer> expire_layers(Sql& sql, const Caller& caller, Timestamp time, std::int64_t keep);

}  // namespace berth::store
