#include "cli/mcp/options.hpp"

#include "cli/commands/request_bodies.hpp"
#include "cli/mcp/protocol.hpp"
#include "cli/terminal/output.hpp"
#include "model/templates/template_ref.hpp"

namespace berth::cli {
namespace {

constexpr const char* desktop_template = "desktop";

/// Now, since later only the model would be told.
void check_launch(const Endpoint& endpoint, const json::object& sandbox) {
    ApiClient client(endpoint);
    if (client.call("GET", "/v1/me").at("api_key").at("role") == "read_only")
        throw Error(Code::forbidden, "the key is read-only, and making sandboxes takes a member's");
    if (const json::value* chosen = sandbox.if_contains("template"); chosen != nullptr && chosen->is_string())
        client.call("GET", "/v1/templates/" + TemplateRef::parse(cell(*chosen)).name);
    json::object question{{"url", "https://any.invalid"}};
    for (const char* name : {"template", "scope", "network_policy", "egress_profiles", "secrets"}) {
        if (const json::value* given = sandbox.if_contains(name)) question[name] = *given;
    }
    client.call("POST", "/v1/network-policy:check", question);
}

}  // namespace

int McpOptions::serve() const {
    SandboxOptions options = sandbox_;
    // If this program is killed, the server deletes them in its place.
    options.idle_timeout = "1d";
    options.idle_action = keep_ ? "suspend" : "delete";
    if (desktop_ && !options.template_ref) options.template_ref = desktop_template;
    const bool has_desktop =
        desktop_ || TemplateRef::parse(options.template_ref.value_or("base")).name == desktop_template;
    json::object body = sandbox_body(options);
    body["metadata"].as_object().emplace("made_by", "mcp");
    if (!keep_) body["snapshot_schedule"] = json::object{{"enabled", false}};
    const Endpoint endpoint = Endpoint::of(call_.config);
    check_launch(endpoint, body);
    Workbench workbench(endpoint, {std::move(body), max_sandboxes_, max_snapshots_, has_desktop});
    serve_mcp(workbench);
    return keep_ || workbench.clear() ? 0 : 1;
}

void McpOptions::add_to(CLI::App& app) {
    CLI::App& command = shared_.add_command(
        app, "mcp", "Give a model sandboxes, by the Model Context Protocol on standard input and output",
        [this] { return serve(); });
    command.footer(
        "These options hold for every sandbox. The model cannot change them, and reaches only what it has made.");
    shared_.add_sandbox_options(command);
    command.remove_option(command.get_option("--name"));
    repeatable(command.add_option("-e,--env", sandbox_.env, "Set a variable for every command"), "NAME=VALUE");
    command.add_option("--max-sandboxes", max_sandboxes_, "How many it may have at once [8]")
        ->type_name("N")
        ->check(CLI::Range(1, 1000));
    command.add_option("--max-snapshots", max_snapshots_, "Likewise [16]")->type_name("N")->check(CLI::Range(0, 1000));
    command.add_flag("--desktop", desktop_,
                     "Offer screenshots, the mouse and the keyboard; the template is `desktop`, or one built from it");
    command.add_flag("--keep", keep_, "Do not delete its sandboxes and snapshots at the end");
}

}  // namespace berth::cli
