// `berth template build`.
#include "archive/pack.hpp"
#include "archive/reader.hpp"
#include "base/environment.hpp"
#include "cli/client/signal_relay.hpp"
#include "cli/commands/request_bodies.hpp"
#include "cli/commands/templates/builds.hpp"
#include "cli/terminal/output.hpp"
#include "model/templates/dockerfile.hpp"
#include "model/templates/ignore_rules.hpp"
#include "model/templates/run_mount.hpp"

namespace berth::cli {
namespace {

namespace fs = std::filesystem;

json::value read_json_file(const Path& file) {
    try {
        return parse_untrusted_json(without_byte_order_mark(read_file(file, 24 * mib), "the file"));
    } catch (const Error& error) {
        throw Error(Code::invalid_request, file.string() + ": " + error.what());
    }
}

bool uses_context(const Recipe& recipe) {
    return std::ranges::any_of(recipe.stages,
                               [](const Stage& stage) { return std::ranges::any_of(stage.steps, reads_context); });
}

json::value upload_context(ApiClient& client, const Path& directory, const Path& dockerfile) {
    Path list = dockerfile.string() + ".dockerignore";
    if (!fs::exists(list)) list = directory / ".dockerignore";
    const IgnoreRules rules(read_file_if_present(list, mib).value_or(""), list);
    const auto choose = [&](const std::string& name) {
        using enum tar::PackOptions::Choice;
        return !rules.ignores(name) ? take : rules.may_spare_below(name) ? look_inside : skip;
    };
    Meter meter("context", false);
    return client
        .upload("POST", "/admin/api/v1/uploads",
                [&](const ApiClient::Writer& write) {
                    tar::Packer packer(
                        [&](std::string_view bytes) {
                            write(bytes);
                            meter.add(bytes.size());
                        },
                        {.owners = false, .choose = choose});
                    packer.add(directory / "", ".");
                    packer.finish();
                })
        .at("digest");
}

json::value upload_archive(ApiClient& client, const Path& file) {
    const tar::Source read = tar::source_of(open_file(file, O_RDONLY));
    Meter meter(file.filename(), false);
    return client
        .upload("POST", "/admin/api/v1/uploads",
                [&](const ApiClient::Writer& write) {
                    for (std::string_view bytes; !(bytes = read()).empty(); meter.add(bytes.size())) write(bytes);
                })
        .at("digest");
}

/// All of those in a file that was named. Of those that `docker login` keeps, only Docker Hub's and those in
/// `mentions`.
json::object registry_logins(const std::optional<std::string>& named, const std::string& mentions) {
    const Path configured = environment_variable("DOCKER_CONFIG");
    const Path usual = configured.empty() ? Path(environment_variable("HOME") + "/.docker") : configured;
    const Path file = named.value_or(usual / "config.json");
    json::object logins;
    if (!named && ::access(file.c_str(), R_OK) != 0) return logins;
    using Entries = std::map<std::string, json::object>;
    const auto config = from_json<json::object>(read_json_file(file));
    for (const auto& [server, entry] : config.contains("auths") ? from_json<Entries>(config.at("auths")) : Entries()) {
        std::string host = split(server.substr(server.contains("://") ? server.find("://") + 3 : 0), '/')[0];
        if (host == "index.docker.io") host = "docker.io";
        const std::string pair = entry.contains("auth") ? from_base64(cell(entry.at("auth"))).value_or("") : "";
        const std::size_t colon = pair.find(':');
        if (colon != std::string::npos && (named || host == "docker.io" || mentions.contains(host)))
            logins[host] = json::object{{"username", pair.substr(0, colon)}, {"password", pair.substr(colon + 1)}};
    }
    return logins;
}

json::object origin_body(const char* kind, const char* member, json::value value) {
    json::object origin;
    origin[kind].emplace_object()[member] = std::move(value);
    return {{"origin", std::move(origin)}};
}

void add_source(json::object& body, const Invocation& call, const BuildOptions& options) {
    const auto client = [&] { return ApiClient(Endpoint::of(call.config)); };
    if (options.recipe) {
        const json::value recipe = read_json_file(*options.recipe);
        body["recipe"] = recipe.is_object() && recipe.get_object().contains("recipe") ? recipe.at("recipe") : recipe;
    } else if (options.image) {
        body["recipe"] = origin_body("from_image", "image", json::value(*options.image));
    } else if (options.archive) {
        ApiClient connected = client();
        body["recipe"] = origin_body("from_archive", "digest", upload_archive(connected, *options.archive));
    } else if (options.sandbox) {
        body["recipe"] = origin_body("from_sandbox", "sandbox_id", json::value(client().sandbox_id(*options.sandbox)));
    } else {
        const Path directory = options.context.value_or(".");
        if (!fs::is_directory(directory))
            throw Error(Code::invalid_request, "the context " + quote(directory.native()) + " is no directory");
        const Path file = options.dockerfile.value_or(directory / "Dockerfile");
        const std::string text = read_file(file, mib);
        const bool with_context = uses_context(parse_dockerfile(text));
        body["dockerfile"] = text;
        ApiClient connected = client();
        if (with_context) body["context"] = upload_context(connected, directory, file);
    }
}

json::object build_body(const Invocation& call, const BuildOptions& options, const SandboxOptions& sandbox) {
    const int sources = (options.context || options.dockerfile ? 1 : 0) + (options.recipe ? 1 : 0) +
                        (options.image ? 1 : 0) + (options.archive ? 1 : 0) + (options.sandbox ? 1 : 0);
    if (sources > 1)
        throw Error(Code::invalid_request, "give one of a Dockerfile, --recipe, --image, --archive and --sandbox");
    const TemplateRef reference = TemplateRef::parse(options.name);
    if (reference.name.find_first_not_of('.') == std::string::npos)
        throw Error(Code::invalid_request, "name the template first, as in `berth template build NAME .`");
    if (reference.tag.empty()) throw Error(Code::invalid_request, "a build's name may have a tag, and no digest");
    std::vector<std::string> tags = options.tags;
    tags.insert(tags.begin(), reference.tag);

    json::object body = network_body(sandbox.network);
    body.insert({{"publish_tags", to_json(tags)},
                 {"build_args", environment_of({}, options.arguments, "--build-arg")},
                 {"target", to_json(options.target)},
                 {"force", options.no_cache},
                 {"start_command", to_json(options.start)},
                 {"ready_command", to_json(options.ready)},
                 {"ready_timeout", duration_of(options.ready_timeout)},
                 {"timeout", duration_of(options.timeout)}});
    const auto& [vcpu, memory, disk] = sandbox.resources;
    const auto in_bytes = [](std::int64_t size) { return std::clamp<std::int64_t>(size, 0, gib) * mib; };
    if (vcpu || memory || disk) {
        body["build_config"] = json::object{{"vcpu", to_json(vcpu)},
                                            {"memory_bytes", to_json(memory.transform(in_bytes))},
                                            {"disk_bytes", to_json(disk.transform(in_bytes))}};
    }
    add_source(body, call, options);
    body["registry_auth"] = registry_logins(options.auth_file, to_text(body));
    return body;
}

}  // namespace

int build_template(const Invocation& call, const BuildOptions& options, const SandboxOptions& sandbox) {
    json::object body = build_body(call, options, sandbox);
    ApiClient client(Endpoint::of(call.config));
    SignalRelay relay(client.endpoint(), ":cancel");
    const std::string name = TemplateRef::parse(options.name).name;
    const std::string builds = "/admin/api/v1/templates/" + name + "/builds";
    const auto run = [&] {
        const std::string path = builds + "/" + cell(client.call("POST", builds, body).at("job_id"));
        relay.aim_at(path);
        return follow_build(client, path,
                            [](const json::value& line) { write_output(STDERR_FILENO, text_of_line(line)); });
    };
    json::value build = run();
    if (body.contains("dockerfile") && !body.contains("context") && cell(build.at("error")).ends_with(no_context)) {
        note("an ONBUILD needs the context, so the build starts again with that");
        const Path directory = options.context.value_or(".");
        body["context"] = upload_context(client, directory, options.dockerfile.value_or(directory / "Dockerfile"));
        build = run();
    }
    if (call.json) print_json(build);
    if (build.at("state") == "succeeded") {
        if (!call.json) print_line(name + "@" + cell(build.at("content_hash")));
        return 0;
    }
    const std::string denials = "/v1/audit?kind=egress_denied&sandbox_id=" + cell(build.at("sandbox_id"));
    for (const json::value& denial : client.list(denials, 1))
        note("the build was refused a way to " + cell(denial.at("host")) + "; see --allow");
    if (cell(build.at("error")).starts_with("the server stopped")) note(cell(build.at("error")));
    return relay.received() != 0 ? 128 + relay.received() : 1;
}

}  // namespace berth::cli
