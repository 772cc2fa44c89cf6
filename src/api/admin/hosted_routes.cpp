// The sandboxes of all organizations, for an operator who has to find and remove what fills a host.

#include "api/core/call.hpp"
#include "api/native/format/views.hpp"

namespace berth::api {
namespace {

Task<> add_writes(Call& call, Sandbox sandbox, json::value& item) {
    const Stats stats = co_await call.control().sandboxes().stats({sandbox.org}, sandbox.id);
    item.as_object()["disk_written_mib"] = stats.usage.disk_written_bytes / mib;
}

Task<> list_hosted(Call& call) {
    const store::Page<Sandbox> page = co_await call.control().sandboxes().list_of_all_orgs(call.caller(), call.page());
    std::map<std::string, std::string> org_names;
    for (const control::OrgStatus& status : co_await call.control().tenants().list(call.caller()))
        org_names[status.org.id] = status.org.name;
    json::array items(page.items.size());
    std::vector<Task<>> asks;
    for (std::size_t i = 0; i < items.size(); ++i) {
        const Sandbox& sandbox = page.items[i];
        items[i] = json::object{{"id", sandbox.id.str()},
                                {"org", org_names[sandbox.org]},
                                {"name", to_json(sandbox.spec.name)},
                                {"state", name_of(sandbox.displayed())},
                                {"node_id", unless_empty(sandbox.placement.node_id)},
                                {"effective_resources", to_json(sandbox.shape)},
                                {"stalled", sandbox.stalled},
                                {"disk_written_mib", nullptr},
                                {"created_at", to_rfc3339(sandbox.created_at)}};
        if (sandbox.resident()) asks.push_back(add_writes(call, sandbox, items[i]));
    }
    // One whose worker does not answer is still listed.
    co_await attempt(all_of(std::move(asks)));
    co_await call.reply_page(std::move(items), page.next ? std::optional(encode(*page.next)) : std::nullopt);
}

Task<> remove_hosted(Call& call) {
    co_await call.control().sandboxes().remove_from_any_org(call.caller(), call.sandbox(),
                                                            call.query_flag("force", false));
    co_await call.reply(nullptr);
}

}  // namespace

void add_hosted_routes(Routes& routes) {
    routes.push_back({Surface::admin, "GET", "/sandboxes", "listHostedSandboxes",
                      "List the sandboxes of all organizations", trait::for_operators | trait::paged, "", 200,
                      "HostedSandbox page", list_hosted});
    routes.push_back(Route{Surface::admin, "DELETE", "/sandboxes/{sandbox_id}", "deleteHostedSandbox",
                           "Delete any organization's sandbox; `force` kills it first", trait::for_operators, "", 204,
                           "", remove_hosted}
                         .with_query({"force"}));
}

}  // namespace berth::api
