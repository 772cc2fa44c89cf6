// The commands for ports, volumes and finished templates.
#include "cli/client/api_client.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/request_bodies.hpp"
#include "cli/terminal/output.hpp"
#include "model/templates/template_ref.hpp"

namespace berth::cli {
namespace {

int print_volume(const Invocation& call, ApiClient& client, const json::value& changed) {
    return print_item(call.json, client.call("GET", "/v1/volumes/" + cell(changed.at("volume_id"))));
}

json::value release_named(ApiClient& client, const std::string& reference) {
    const TemplateRef wanted = TemplateRef::parse(reference);
    const json::value found = client.call("GET", "/v1/templates/" + wanted.name);
    for (const json::value& release : found.at("variants").as_array()) {
        const bool matches = wanted.tag.empty()
                                 ? cell(release.at("content_hash")).starts_with(wanted.digest_prefix)
                                 : std::ranges::count(release.at("tags").as_array(), json::value(wanted.tag)) != 0;
        if (matches && release.at("id").is_null())
            throw Error(Code::invalid_request, "base comes with Berth, and cannot be changed");
        if (matches) return release;
    }
    throw Error(Code::not_found, "there is no release " + quote(reference) + "; see `berth template ls`");
}

std::string release_path(const json::value& release) {
    return "/admin/api/v1/template-releases/" + cell(release.at("id"));
}

/// The `host` of a port, with the scheme and the port of the API.
std::string origin_of(const ApiClient& client, const json::value& port) {
    const std::vector<std::string> url = split(client.endpoint().url, '/');
    const std::size_t colon = url.at(2).rfind(':');
    const std::string server_port = colon == std::string::npos || url[2].ends_with(']') ? "" : url[2].substr(colon);
    return url[0] + "//" + cell(port.at("host")) + server_port;
}

}  // namespace

int list_ports(const Invocation& call, const std::string& sandbox) {
    ApiClient client(Endpoint::of(call.config));
    const json::value reply = client.call("GET", client.sandbox_path(sandbox) + "/ports");
    json::array ports = reply.at("exposures").as_array();
    std::ranges::copy(reply.at("defaults").as_array(), std::back_inserter(ports));
    return print_items(
        call.json, ports,
        {{"PORT", "/port"}, {"STATE", "/desired_state"}, {"VISIBILITY", "/visibility"}, {"HOST", "/host"}});
}

int set_port(const Invocation& call, const std::string& sandbox, int port, bool open, bool is_public) {
    ApiClient client(Endpoint::of(call.config));
    const std::string path =
        client.sandbox_path(sandbox) + "/ports/" + std::to_string(port) + (open ? "/open" : "/close");
    const json::value exposure =
        client.call("POST", path, json::object{{"visibility", is_public ? "public" : "private"}}).at("exposure");
    if (call.json) print_json(exposure);
    if (!call.json && open) print_line(origin_of(client, exposure) + "/");
    return 0;
}

int preview_port(const Invocation& call, const std::string& sandbox, int port) {
    ApiClient client(Endpoint::of(call.config));
    const json::value preview = client.call(
        "POST", client.sandbox_path(sandbox) + "/ports/" + std::to_string(port) + "/previews", json::object());
    if (call.json) print_json(preview);
    if (!call.json) print_line(origin_of(client, preview) + cell(preview.at("target")));
    return 0;
}

int list_volumes(const Invocation& call) {
    return print_items(call.json, ApiClient(Endpoint::of(call.config)).volumes(),
                       {{"ID", "/id"},
                        {"NAME", "/name"},
                        {"MIB", "/size_mib"},
                        {"STATE", "/state"},
                        {"WRITER", "/writer"},
                        {"CREATED", "/created_at"}});
}

int create_volume(const Invocation& call, const std::string& name, const std::optional<std::string>& size,
                  const std::optional<std::string>& source) {
    const json::object body{
        {"name", name},
        {"size_mib", to_json(source ? size.transform(size_in_mib) : size_in_mib(size.value_or("10G")))}};
    ApiClient client(Endpoint::of(call.config));
    return print_volume(
        call, client,
        client.call("POST", source ? "/v1/volumes/" + client.volume_id(*source) + ":clone" : "/v1/volumes", body));
}

int grow_volume(const Invocation& call, const std::string& volume, const std::string& size) {
    const json::object body{{"size_mib", size_in_mib(size)}};
    ApiClient client(Endpoint::of(call.config));
    return print_volume(call, client, client.call("PATCH", "/v1/volumes/" + client.volume_id(volume), body));
}

int remove_volumes(const Invocation& call, const std::vector<std::string>& volumes) {
    ApiClient client(Endpoint::of(call.config));
    return for_each(call.json, volumes, [&](const std::string& volume) {
        return client.call("DELETE", "/v1/volumes/" + client.volume_id(volume)).at("operation");
    });
}

int list_templates(const Invocation& call) {
    const json::array templates = ApiClient(Endpoint::of(call.config)).list("/v1/templates");
    if (call.json) return print_items(true, templates, {});
    std::vector<std::vector<std::string>> rows{{"NAME", "TAGS", "DIGEST", "VCPU", "MEMORY", "BUILT"}};
    for (const json::value& found : templates) {
        const std::string name = cell(found.at("name"));
        if (found.at("variants").as_array().empty()) rows.push_back({name, "-", "-", "-", "-", "-"});
        for (const json::value& release : found.at("variants").as_array()) {
            const std::string tags = join(from_json<std::vector<std::string>>(release.at("tags")), ",");
            rows.push_back({name, tags.empty() ? "-" : tags, cell(release.at("content_hash")).substr(0, 19),
                            cell(release.at_pointer("/resources/vcpu")),
                            cell(release.at_pointer("/resources/memory_mib")),
                            cell(release.at("built_at")).substr(0, 19) + "Z"});
        }
    }
    print_table(rows);
    return 0;
}

int tag_template(const Invocation& call, const std::string& reference, const std::string& tag) {
    ApiClient client(Endpoint::of(call.config));
    const json::value release =
        client.call("PUT", release_path(release_named(client, reference)) + "/tag", json::object{{"tag", tag}});
    if (call.json) print_json(release);
    return 0;
}

int remove_templates(const Invocation& call, const std::vector<std::string>& references) {
    ApiClient client(Endpoint::of(call.config));
    return for_each(call.json, references, [&](const std::string& reference) {
        const TemplateRef wanted = TemplateRef::parse(reference);
        std::string path = "/admin/api/v1/templates/" + reference;
        if (wanted.name != reference) {
            const json::value release = release_named(client, reference);
            const bool only_tag = !wanted.tag.empty() && release.at("tags").as_array().size() > 1;
            path = release_path(release) + (only_tag ? "/tags/" + wanted.tag : "");
        }
        client.call("DELETE", path);
        return json::value(reference);
    });
}

int clear_build_cache(const Invocation& call) {
    const json::value cleared = ApiClient(Endpoint::of(call.config)).call("DELETE", "/admin/api/v1/build-cache");
    call.json ? print_json(cleared) : note("dropped " + cell(cleared.at("layers")) + " cached steps");
    return 0;
}

}  // namespace berth::cli
