#include "control/builds/built_ins.hpp"

#include <fnmatch.h>

#include "base/crypto/crypto.hpp"
#include "control/built_in_files.inc"
#include "model/templates/dockerfile.hpp"
#include "store/queries/template_queries.hpp"

namespace berth::control {
namespace {

constexpr std::string_view version_prefix = "berth-";

std::vector<InlineFile> files_of(std::string_view directory, const std::string& pattern) {
    std::vector<InlineFile> files;
    for (const auto& [name, content] : built_in_files) {
        const Path path = name;
        if (path.parent_path() == directory && ::fnmatch(pattern.c_str(), path.filename().c_str(), 0) == 0)
            files.push_back({path.filename(), {std::string(content)}});
    }
    return files;
}

std::string version_of(std::string_view directory) {
    Sha256 hash;
    for (const InlineFile& file : files_of(directory, "*")) hash.add(file.content.value);
    return std::string(version_prefix) + to_hex(hash.finish()).substr(0, 12);
}

struct BuiltIn {
    std::string_view name;
    std::string_view directory;  ///< In templates/.
    const char* description;
    Resources resources;
    std::optional<std::vector<App>> apps;

    /// It changes with the template's files, so that an upgrade of Berth reaches the template.
    std::string version_tag = version_of(directory);
};

std::span<const BuiltIn> all_built_ins() {
    static const std::array all{
        BuiltIn{interpreter_template,
                "interpreter",
                "Python, JavaScript, R, Java and Bash for E2B's code interpreter",
                {.memory_mib = 1024}},
        BuiltIn{docker_template, "docker", "Docker, with Compose and buildx", {.memory_mib = 2048, .disk_mib = 16384}},
        // As an app, the desktop also runs in a template that is built from this one and has a start command.
        BuiltIn{"desktop",
                "desktop",
                "A desktop with Chromium and Firefox, for agents that use a screen",
                {.memory_mib = 2048, .disk_mib = 8192},
                std::vector{App{.name = "desktop",
                                .command = {.argv = {"/opt/berth/desktop/start"}, .cwd = "/home/user", .user = "user"},
                                .ready = {"/opt/berth/desktop/ready"},
                                .startup_timeout = 15min,
                                .required = true}}}};
    return all;
}

const BuiltIn* find_built_in(std::string_view name) {
    const auto found = std::ranges::find(all_built_ins(), name, &BuiltIn::name);
    return found == all_built_ins().end() ? nullptr : &*found;
}

bool has_tag(const Release& release, std::string_view tag) { return std::ranges::count(release.tags, tag) != 0; }

BuildRequest request_for(const BuiltIn& built_in) {
    Recipe recipe = parse_dockerfile(files_of(built_in.directory, "Dockerfile").at(0).content.value);
    recipe.stages[0].kind = OriginKind::built_in;
    // Its directory is its context.
    for (Step& step : recipe.stages[0].steps) {
        for (; step.kind == StepKind::copy && step.words.size() > 1; step.words.erase(step.words.begin()))
            std::ranges::move(files_of(built_in.directory, step.words[0]), std::back_inserter(step.files));
    }
    return {.name = std::string(built_in.name),
            .tags = {"latest", built_in.version_tag},
            .description = built_in.description,
            .recipe = std::move(recipe),
            .resources = built_in.resources,
            .ready_timeout = 15min,
            .apps = built_in.apps,
            .network = {.policy = NetworkPolicy()}};
}

}  // namespace

bool is_built_in(const std::string& name) { return find_built_in(name) != nullptr; }

std::vector<TemplateSettings> built_in_templates() {
    std::vector<TemplateSettings> all;
    for (const BuiltIn& one : all_built_ins())
        all.push_back({.name = std::string(one.name), .description = one.description});
    return all;
}

bool is_built_in(const Release& release) {
    return is_built_in(release.name) &&
           std::ranges::any_of(release.tags, [](const std::string& tag) { return tag.starts_with(version_prefix); });
}

Task<BuildId> BuiltIns::build_if_needed(Caller caller, std::string name) {
    const BuiltIn& built_in = *find_built_in(name);
    const auto is_current = [&](const Release& release) {
        return has_tag(release, "latest") && has_tag(release, built_in.version_tag);
    };
    if (co_await context_.database.read(
            [&](store::Sql& sql) { return std::ranges::any_of(store::releases_of(sql, caller, name), is_current); }))
        co_return BuildId();

    const std::optional<ScopeExit> turn =
        co_await claims_.take(std::string(built_in.directory) + " " + caller.org, context_.clock.after(1min));
    const auto [releases, newest] = co_await context_.database.read([&](store::Sql& sql) {
        return std::pair(store::releases_of(sql, caller, name), store::list_builds(sql, caller, name, {1}).items);
    });
    const auto latest =
        std::ranges::find_if(releases, [](const Release& release) { return has_tag(release, "latest"); });
    const bool under_way = !newest.empty() && !newest[0].finished() && !newest[0].awaits_recipe;
    const auto is_users = [](const Release& release) { return !is_built_in(release); };
    if (latest == releases.end() && std::ranges::any_of(releases, is_users)) co_return BuildId();
    if (latest == releases.end())
        co_return under_way ? newest[0].id : (co_await builds_.submit(std::move(caller), request_for(built_in), {})).id;

    // An outdated release serves until the next is there.
    const bool failed_lately = !newest.empty() && newest[0].error && context_.clock.now() < newest[0].updated_at + 1h;
    const bool is_outdated = is_built_in(*latest) && !is_current(*latest);
    if (is_outdated && !under_way && !failed_lately)
        co_await attempt(discard(builds_.submit(std::move(caller), request_for(built_in), {})));
    co_return BuildId();
}

Task<std::optional<std::string>> BuiltIns::progress(Caller caller, std::string name) {
    if (!is_built_in(name)) co_return std::nullopt;
    co_return co_await context_.database.read([&](store::Sql& sql) -> std::optional<std::string> {
        const std::vector<Build> newest = store::list_builds(sql, caller, name, {1}).items;
        // The log of an admin's own build under that name is not for every key.
        if (newest.empty() || newest[0].finished() ||
            std::ranges::count(newest[0].tags, find_built_in(name)->version_tag) == 0)
            return std::nullopt;
        return store::last_line(sql, newest[0].id).value_or(BuildLine{.text = "starting"}).text;
    });
}

Task<> BuiltIns::ensure(Caller caller, std::string name, std::function<bool()> wanted) {
    if (!is_built_in(name)) co_return;
    const BuildId id = co_await build_if_needed(caller, name);
    if (id.empty()) co_return;
    name.insert(0, "the template ");
    while (wanted() && context_.phase.get() <= Phase::ready) {
        const Build build =
            (co_await builds_.follow(caller, id, std::numeric_limits<std::int64_t>::max(), 1, context_.clock.after(1s)))
                .build;
        if (build.error) throw Error(Code::failed_precondition, name + " could not be built: " + *build.error);
        if (build.finished() && wanted()) co_return;
    }
    throw Error(Code::service_unavailable, name + " is still being built");
}

}  // namespace berth::control
