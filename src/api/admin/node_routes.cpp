// The workers, and what an operator can do with them.
#include "api/core/call.hpp"
#include "api/native/format/views.hpp"

namespace berth::api {
namespace {

json::object node_json(const Call& call, const NodeStatus& status) {
    const Node& node = status.node;
    const control::WorkerNodes& known = call.control().fleet().known();
    const auto text = [](const std::string& value) { return unless_empty(printable(value)); };
    return {{"id", node.id},
            {"name", node.name},
            {"state", status.state},
            {"cordoned", node.cordoned},
            {"drain_mode", to_json(node.drain)},
            {"runtime", text(status.placement.runtime)},
            {"accelerator", text(status.placement.accelerator)},
            {"version", text(node.version)},
            {"epoch", node.fencing_token},
            {"memory_mib", status.memory_mib},
            {"committed_memory_mib", status.committed_mib},
            {"pooled_memory_mib", known.contains(node.id) ? known.at(node.id)->status.spare_mib : 0},
            {"sandboxes", status.sandboxes},
            {"last_seen_at", to_rfc3339(node.seen_at)}};
}

Task<> list_nodes(Call& call) {
    json::array nodes;
    for (const NodeStatus& status : co_await call.control().fleet().nodes()) nodes.push_back(node_json(call, status));
    co_await call.reply(std::move(nodes));
}

Task<> get_node(Call& call) {
    for (const NodeStatus& status : co_await call.control().fleet().nodes()) {
        if (status.node.id == call.parameter("node_id")) co_return co_await call.reply(node_json(call, status));
    }
    throw Error(Code::not_found, "there is no node " + quote(call.parameter("node_id")));
}

Task<> steer_node(control::NodeVerb verb, Call& call) {
    const Field mode = call.body()["mode"];
    const bool forced = mode && mode.one_of() == "forced";
    co_await call.control().fleet().steer(call.caller(), call.parameter("node_id"), verb,
                                          forced ? DrainMode::forced : DrainMode::gentle);
    co_await get_node(call);
}

}  // namespace

void add_node_routes(Routes& routes) {
    using enum control::NodeVerb;
    routes.push_back({Surface::admin, "GET", "/nodes", "listNodes", "List the workers", trait::for_operators, "", 200,
                      "Node[]", list_nodes});
    routes.push_back({Surface::admin, "GET", "/nodes/{node_id}", "getNode", "Get a worker", trait::for_operators, "",
                      200, "Node", get_node});
    for (const auto& [verb, summary] : {std::pair{cordon, "Start no new VM on a worker"},
                                        {uncordon, "Undo a cordon"},
                                        {drain, "Move a worker's sandboxes to others, and start no new VM on it"},
                                        {undrain, "End a drain"},
                                        {terminate, "Shut a worker out for good, with any sandboxes that are on it"}}) {
        routes.push_back({Surface::admin, "POST", "/nodes/{node_id}:" + name_of(verb), name_of(verb) + "Node", summary,
                          trait::for_operators, verb == drain ? "?DrainRequest" : "", 200, "Node",
                          std::bind_front(steer_node, verb)});
    }
}

}  // namespace berth::api
