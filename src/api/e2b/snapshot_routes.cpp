// Snapshots. They are deleted as templates are.
#include "api/e2b/sandbox_views.hpp"
#include "api/e2b/sources.hpp"
#include "api/native/format/requests.hpp"

namespace berth::api::e2b {
namespace {

json::object snapshot_info(const SnapshotId& id, const std::optional<std::string>& label) {
    json::array names;
    if (label) names.emplace_back(*label);
    return {{"snapshotID", id.str()}, {"names", std::move(names)}};
}

Task<> take_snapshot(Call& call) {
    const Field body = call.body();
    const OperationInput input{.type = body["memory"].boolean_or(true) ? SnapshotType::full : SnapshotType::disk,
                               .label = read_label(body["name"])};
    const std::optional<TemplateRef> reference = TemplateRef::try_parse(input.label.value_or(""));
    if (reference && co_await find_template(call, reference->name))
        throw Error(Code::conflict,
                    "there is a template " + quote(reference->name) + ", which would hide a snapshot of that name");
    // Here its only use is as a template, which its memory could never be.
    if (input.type == SnapshotType::full && !(co_await sandbox_in_path(call)).spec.mounts.empty())
        throw Error(Code::conflict,
                    "a sandbox with a volume can be snapshotted only without its memory: use the mode filesystem");
    const Operation done = co_await call.control().sandboxes().perform(call.caller(), call.sandbox(), Action::snapshot,
                                                                       input, call.idempotency());
    co_await call.reply(snapshot_info(done.input.snapshot, input.label));
}

Task<> list_snapshots(Call& call) {
    json::array items;
    SandboxId only;
    if (const std::optional<std::string> text = call.query("sandboxID")) {
        only = sandbox_id_in(*text).value_or(SandboxId());
        if (only.empty()) co_return co_await call.reply(std::move(items));
    }
    const std::optional<std::string> name = call.query("name");
    store::PageRequest request = call.page("nextToken");
    do {
        const store::Page<Snapshot> page =
            co_await call.control().sandboxes().list_snapshots(call.caller(), {only}, request);
        for (const Snapshot& snapshot : page.items) {
            if (snapshot.periodic || snapshot.state != SnapshotState::ready || (name && !is_named(snapshot, *name)))
                continue;
            items.push_back(snapshot_info(snapshot.id, snapshot.label));
            --request.limit;
        }
        request.after = page.next;
    } while (request.after && request.limit > 0);
    co_await reply_list(call, std::move(items), request.after);
}

}  // namespace

void add_snapshot_routes(Routes& routes) {
    routes.insert(
        routes.end(),
        {route("POST", "/sandboxes/{sandbox_id}/snapshots", 201, take_snapshot).with_fields({"name", "memory"}),
         route("GET", "/snapshots", 200, list_snapshots).with_query({"sandboxID", "name", "limit", "nextToken"})});
}

}  // namespace berth::api::e2b
