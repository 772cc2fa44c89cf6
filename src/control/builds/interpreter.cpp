#include "control/builds/interpreter.hpp"

#include "base/crypto/crypto.hpp"
#include "control/interpreter_files.inc"
#include "store/queries/template_queries.hpp"

namespace berth::control {
namespace {

constexpr const char* interpreter_place = "/opt/berth/interpreter/";
constexpr std::string_view version_prefix = "berth-";

/// It changes with the server's files, so that an upgrade of Berth reaches the template.
std::string version_tag() {
    Sha256 hash;
    for (const auto& [name, content] : interpreter_files) hash.add(content);
    return std::string(version_prefix) + to_hex(hash.finish()).substr(0, 12);
}

BuildRequest interpreter_request() {
    Step copy{.kind = StepKind::copy, .title = "COPY the server", .words = {interpreter_place}, .literal = true};
    for (const auto& [name, content] : interpreter_files)
        copy.files.push_back({std::string(name), {std::string(content)}});
    const std::string health = "http://127.0.0.1:" + std::to_string(interpreter_port) + "/health";
    return {.name = interpreter_template,
            .tags = {"latest", version_tag()},
            .description = "Python, JavaScript and Bash for E2B's code interpreter",
            .recipe = {.stages = {{OriginKind::interpreter, "Debian", "", "FROM Debian", {std::move(copy)}}}},
            .resources = {.memory_mib = 1024},
            .start = {{"sudo", "-EH", "python3", std::string(interpreter_place) + "service.py"}},
            .ready = {{"curl", "-fsS", health}},
            .ready_timeout = 15min,
            .network = {.policy = NetworkPolicy()}};
}

/// A release that a user has put under this name never is.
bool is_outdated(const Release& release) {
    static const std::string current = version_tag();
    return std::ranges::count(release.tags, current) == 0 &&
           std::ranges::any_of(release.tags, [](const std::string& tag) { return tag.starts_with(version_prefix); });
}

}  // namespace

Task<BuildId> Interpreter::build_if_needed(Caller caller) {
    const std::optional<ScopeExit> turn =
        co_await claims_.take("interpreter " + caller.org, context_.clock.after(1min));
    const auto [releases, newest] = co_await context_.database.read([&](store::Sql& sql) {
        return std::pair(store::releases_of(sql, caller, interpreter_template),
                         store::list_builds(sql, caller, interpreter_template, {1}).items);
    });
    const auto latest = std::ranges::find_if(
        releases, [](const Release& release) { return std::ranges::count(release.tags, "latest") != 0; });
    const bool under_way = !newest.empty() && !newest[0].finished() && !newest[0].awaits_recipe;
    if (latest == releases.end())
        co_return under_way ? newest[0].id : (co_await builds_.submit(std::move(caller), interpreter_request(), {})).id;

    // An outdated release serves until the next is there.
    const bool failed_lately = !newest.empty() && newest[0].error && context_.clock.now() < newest[0].updated_at + 1h;
    if (is_outdated(*latest) && !under_way && !failed_lately)
        co_await attempt(discard(builds_.submit(std::move(caller), interpreter_request(), {})));
    co_return BuildId();
}

Task<> Interpreter::ensure(Caller caller, std::function<bool()> wanted) {
    const BuildId id = co_await build_if_needed(caller);
    if (id.empty()) co_return;
    const std::string name = std::string("the template ") + interpreter_template;
    while (wanted() && context_.phase.get() <= Phase::ready) {
        const Build build =
            (co_await builds_.follow(caller, id, std::numeric_limits<std::int64_t>::max(), 1, context_.clock.after(1s)))
                .build;
        if (build.error) throw Error(Code::failed_precondition, name + " could not be built: " + *build.error);
        if (build.finished()) co_return;
    }
    throw Error(Code::service_unavailable, name + " is still being built");
}

}  // namespace berth::control
