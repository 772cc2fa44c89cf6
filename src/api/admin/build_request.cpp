#include "api/admin/build_request.hpp"

#include "api/native/format/policy_format.hpp"
#include "api/native/format/requests.hpp"
#include "base/fs/files.hpp"
#include "model/templates/dockerfile.hpp"
#include "model/tenant.hpp"

namespace berth::api {
namespace {

/// The one member of an object that is a choice among `names`.
std::pair<std::string, Field> chosen_member(const Field& field, const std::vector<std::string>& names) {
    const auto members = field.members(names.size());
    if (members.size() != 1) throw field.invalid("must have exactly one of " + join(names, ", "));
    return members[0];
}

/// The packages are arguments, and never part of a script.
std::vector<std::string> install_command(const Field& field) {
    static const std::map<std::string, std::string> scripts{
        {"apt",
         R"(apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends -- "$@")"},
        {"pip", R"(python3 -m pip install --no-cache-dir -- "$@")"},
        {"npm", R"(npm install -- "$@")"},
        {"npm_global", R"(npm install --global -- "$@")"}};
    std::vector<std::string> argv{"/bin/sh", "-c", scripts.at(field["manager"].one_of()), "sh"};
    std::ranges::move(read_argv(field["packages"]), std::back_inserter(argv));
    return argv;
}

Step read_step(const Field& field) {
    const auto [kind, body] = chosen_member(field, {"run", "env", "copy", "package_install", "workdir", "user"});
    Step step{.kind = enum_named<StepKind>(kind).value_or(StepKind::run), .literal = true};
    if (kind == "run") {
        step.words = {body["command"].text()};
        step.through_shell = true;
        if (body["user"]) step.flags["user"] = body["user"].text();
    } else if (kind == "env") {
        for (const auto& [name, value] : read_env(body["vars"])) step.words.insert(step.words.end(), {name, value});
    } else if (kind == "copy") {
        step.words = {checked_path(body["dest"].text(), body["dest"].path()).value};
        if (!Path(step.words[0]).has_filename()) throw body["dest"].invalid("must name a file");
        step.files.push_back({"file", read_bytes(body["inline_bytes_base64"], 16 * mib)});
    } else if (kind == "package_install") {
        step.words = install_command(body);
        step.flags["user"] = "root";
    } else {
        step.words = {body.text()};
    }
    const auto shown = step.words.begin() + (kind == "package_install" ? 4 : 0);
    step.title =
        field.path() + ": " + kind + " " + (kind == "env" ? "" : printable(join({shown, step.words.end()}, " "), 120));
    return step;
}

App read_app(const Field& field, std::int64_t version) {
    const Field readiness = field["readiness"];
    App app{.name = field["name"].text(),
            .command = {read_argv(field["command"]), read_env(field["env"]), field["working_directory"].optional_text(),
                        field["user"].optional_text()},
            .startup_timeout = std::chrono::seconds(field["startup_timeout_secs"].optional_integer().value_or(60)),
            .required = field["startup_policy"] && field["startup_policy"].one_of() == "required"};
    if (app.name.empty() || app.name[0] < 'a' ||
        app.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") != std::string::npos)
        throw field["name"].invalid("must be a lower-case letter, and then letters, digits, _ and -");
    if (app.required && version < 2) throw field["startup_policy"].invalid("needs schema_version 2 to be required");
    if (readiness && readiness["type"].one_of() == "exec") {
        app.ready = read_argv(readiness["command"]);
    } else if (readiness["command"]) {
        throw readiness["command"].invalid("needs the type exec");
    }
    return app;
}

bool changes_apps(const Field& step) { return step["set_runtime"] || step["clear_runtime"]; }

/// Nothing if the recipe keeps those of its origin.
std::optional<std::vector<App>> read_apps(const Field& steps) {
    std::optional<std::vector<App>> apps;
    for (const Field& step : steps.items()) {
        if (apps) throw step.invalid("comes after set_runtime or clear_runtime, which must be last");
        if (!changes_apps(step)) continue;
        const Field runtime = chosen_member(step, {"set_runtime", "clear_runtime"}).second;
        apps.emplace();
        if (!step["set_runtime"]) continue;
        if (to_text(runtime.raw()).size() > 256 * kib) throw runtime.invalid("is larger than 256 KiB");
        for (const Field& field : runtime["apps"].items()) {
            App app = read_app(field, runtime["schema_version"].integer());
            if (std::ranges::count(*apps, app.name, &App::name) != 0)
                throw field["name"].invalid("is another app's too");
            apps->push_back(std::move(app));
        }
    }
    return apps;
}

Recipe read_recipe(const Field& field) {
    const auto [kind, origin] =
        chosen_member(field["origin"], {"from_template", "from_image", "from_archive", "from_sandbox"});
    Stage stage{.title = kind};
    if (kind == "from_template") stage = {OriginKind::template_ref, origin["base"].text(), "", stage.title};
    if (kind == "from_image") stage = {OriginKind::image, origin["image"].text(), "", stage.title};
    if (kind == "from_archive") stage = {OriginKind::archive, origin["digest"].text(), "", stage.title};
    if (kind == "from_sandbox")
        stage = {OriginKind::sandbox, SandboxId::parse(origin["sandbox_id"].text()).str(), "", stage.title};
    for (const Field& step : field["steps"].items()) {
        if (!changes_apps(step)) stage.steps.push_back(read_step(step));
    }
    return {.stages = {std::move(stage)}};
}

Resources read_build_config(const Field& field) {
    // Every guest reports its free pages.
    if (const Field balloon = field["balloon"]) {
        balloon["mode"].one_of();
        balloon["stats_polling_interval_s"].optional_integer();
    }
    const auto in_mib = [](const Field& bytes) {
        return bytes.optional_integer().transform([](std::int64_t count) { return (count + mib - 1) / mib; });
    };
    return {field["vcpu"].optional_integer(), in_mib(field["memory_bytes"]), in_mib(field["disk_bytes"])};
}

/// A line for the shell, or arguments. An empty one means none.
std::optional<std::vector<std::string>> read_service_command(const Field& field) {
    if (!field) return std::nullopt;
    if (field.raw() == json::array() || field.raw() == "") return std::vector<std::string>();
    return field.raw().is_string() ? std::vector<std::string>{"/bin/sh", "-c", field.text()} : read_argv(field);
}

/// Arguments and logins may be credentials, so only the fact that the build had them is kept.
json::object settings_of(const Field& body) {
    json::object settings;
    for (const auto& [name, field] : body.members(std::numeric_limits<std::size_t>::max())) {
        if (!field || field.raw() == json::object()) continue;
        if (name == "dockerfile" || name == "recipe" || name == "force") continue;
        settings[name] = name == "build_args" || name == "registry_auth" ? json::value() : field.raw();
    }
    return settings;
}

}  // namespace

BuildRequest read_build_request(const Field& body, std::string name) {
    const Field recipe = body["recipe"];
    if (static_cast<bool>(recipe) == static_cast<bool>(body["dockerfile"]))
        throw recipe.invalid("or dockerfile must be given, and not both");
    BuildRequest request{
        .name = std::move(name),
        .description = recipe["metadata"]["description"].optional_text(),
        .recipe = recipe ? read_recipe(recipe) : parse_dockerfile(body["dockerfile"].text()),
        .target = body["target"].optional_text(),
        .arguments = read_env(body["build_args"]),
        .context = body["context"].optional_text().value_or(""),
        .resources = read_build_config(body["build_config"] ? body["build_config"] : recipe["build_config"]),
        .start = read_service_command(body["start_command"]),
        .ready = read_service_command(body["ready_command"]),
        .apps = read_apps(recipe["steps"]),
        .network = read_new_network(body),
        .scope = canonical_scope(body["scope"].optional_text().value_or("/"), "scope"),
        .force = body["force"].boolean_or(false),
        .source = recipe ? BuildSource{SourceType::recipe, to_text(recipe.raw()), settings_of(body)}
                         : BuildSource{SourceType::dockerfile, body["dockerfile"].text(), settings_of(body)}};
    for (const Field& tag : body["publish_tags"].items()) request.tags.push_back(read_name(tag));
    if (request.tags.empty()) request.tags = {"latest"};
    if (body["timeout"]) request.timeout = body["timeout"].duration();
    if (body["ready_timeout"]) request.ready_timeout = body["ready_timeout"].duration();
    if (request.ready_timeout > 30min) throw body["ready_timeout"].invalid("must be at most 30m");
    for (const auto& [registry, login] : body["registry_auth"].members())
        request.logins[registry] = {login["username"].text(), login["password"].text()};
    return request;
}

}  // namespace berth::api
