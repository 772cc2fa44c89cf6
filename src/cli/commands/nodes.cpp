#include "cli/commands/nodes.hpp"

#include <thread>

#include "cli/client/api_client.hpp"
#include "cli/terminal/output.hpp"

namespace berth::cli {
namespace {

constexpr const char* nodes_path = "/admin/api/v1/nodes";

std::string node_path(ApiClient& client, const std::string& reference) {
    const json::value nodes = client.call("GET", nodes_path);
    std::vector<std::string> ids;
    for (const json::value& node : nodes.as_array()) {
        if (cell(node.at("id")) == reference || cell(node.at("name")) == reference) ids.push_back(cell(node.at("id")));
    }
    return nodes_path + ("/" + only_one(ids, reference, "there is no such node; see `berth node ls`"));
}

json::value await_drain(ApiClient& client, const std::string& path, json::value node) {
    for (std::string shown; node.at("state") != "drained"; node = client.call("GET", path)) {
        const std::string state = cell(node.at("state"));
        if (state != "draining" && state != "unreachable")
            throw Error(Code::conflict, "the drain has ended, since the node is " + state);
        const std::string left =
            cell(node.at("name")) + " is " + state + "; sandboxes left: " + cell(node.at("sandboxes"));
        if (std::exchange(shown, left) != left) note(left);
        std::this_thread::sleep_for(500ms);
    }
    const json::value nodes = client.call("GET", nodes_path);
    const bool has_others =
        std::ranges::any_of(nodes.as_array(), [](const json::value& one) { return one.at("state") == "ready"; });
    note(cell(node.at("name")) + " is drained" +
         (has_others ? "" : "; no worker is ready, so its sandboxes stay suspended until one is"));
    return node;
}

}  // namespace

int NodeOptions::list() const {
    const json::value nodes = ApiClient(Endpoint::of(call_.config)).call("GET", nodes_path);
    return print_items(call_.json, nodes.as_array(),
                       {{"ID", "/id"},
                        {"NAME", "/name"},
                        {"STATE", "/state"},
                        {"SANDBOXES", "/sandboxes"},
                        {"COMMITTED_MIB", "/committed_memory_mib"},
                        {"POOLED_MIB", "/pooled_memory_mib"},
                        {"MEMORY_MIB", "/memory_mib"},
                        {"RUNTIME", "/runtime"},
                        {"ACCELERATOR", "/accelerator"},
                        {"VERSION", "/version"}});
}

int NodeOptions::steer(const std::string& verb) const {
    ApiClient client(Endpoint::of(call_.config));
    return for_each(call_.json, names_, [&](const std::string& name) {
        const std::string path = node_path(client, name);
        if (verb != "drain") {
            json::value node = client.call("POST", path + ":" + verb);
            if (verb == "uncordon" && cell(node.at("state")).starts_with("drain"))
                note(name + " is still " + cell(node.at("state")) + "; see `berth node undrain`");
            return node;
        }
        json::value node = client.call("POST", path + ":drain", json::object{{"mode", force_ ? "forced" : "gentle"}});
        return detach_ ? node : await_drain(client, path, std::move(node));
    });
}

void NodeOptions::add_to(CLI::App& app) {
    const auto show = [this] { return list(); };
    CLI::App& node = shared_.add_command(app, "node", "List or manage the workers of a cluster", show);
    shared_.add_command(node, "ls", "List the workers", show);
    const auto add = [&](const std::string& verb, const char* help) -> CLI::App& {
        CLI::App& command = shared_.add_command(node, verb, help, [this, verb] { return steer(verb); });
        command.add_option("node", names_, "Their names or ids")->required();
        return command;
    };
    add("cordon", "Start no new VM on these workers");
    add("uncordon", "Undo a cordon");
    CLI::App& drain = add("drain", "Move their sandboxes to other workers, and start no new VM on them");
    drain.add_flag("--force", force_, "Stop a sandbox that cannot be suspended, which loses its memory");
    drain.add_flag("-d,--detach", detach_, "Do not wait for the end");
    add("undrain", "End a drain, so that they take sandboxes again");
    add("terminate", "Shut these workers out for good; sandboxes that are still on them fail");
}

}  // namespace berth::cli
