// Snapshots and rollback.
#include "api/native/format/requests.hpp"
#include "api/native/format/views.hpp"
#include "api/native/operation_replies.hpp"

namespace berth::api {
namespace {

SnapshotId snapshot_in_path(const Call& call) { return SnapshotId::parse(call.parameter("snapshot_id")); }

Task<> take(Call& call) {
    const Field type = call.body()["type"];
    const bool disk = type && type.one_of() == "disk";
    co_await submit(
        call, Action::snapshot,
        {.type = disk ? SnapshotType::disk : SnapshotType::full, .label = read_label(call.body()["label"])});
}

Task<> roll_back(Call& call) {
    const Field body = call.body();
    co_await submit(call, Action::rollback,
                    {.snapshot_name = body["snapshot_name"].text(),
                     .restart = body["auto_restart"].boolean_or(false),
                     .restore_memory = body["restore_memory"].boolean_or(true),
                     .revert_volumes = body["revert_volumes"].boolean_or(false)});
}

Task<> list_all(Call& call) {
    const std::optional<std::string> only = call.query("sandbox_id");
    const store::SnapshotFilter filter{.sandbox = only ? SandboxId::parse(*only) : SandboxId(),
                                       .label = call.query("label"),
                                       .words = read_search(call.query("search"))};
    co_await call.reply_page(co_await call.control().sandboxes().list_snapshots(call.caller(), filter, call.page()),
                             snapshot_json);
}

Task<> list_own(Call& call) {
    control::Sandboxes& sandboxes = call.control().sandboxes();
    co_await sandboxes.get(call.caller(), call.sandbox());
    co_await call.reply_page(co_await sandboxes.list_snapshots(call.caller(), {call.sandbox()}, call.page()),
                             snapshot_json);
}

Task<> get(Call& call) {
    co_await call.reply(
        snapshot_json(co_await call.control().sandboxes().get_snapshot(call.caller(), snapshot_in_path(call))));
}

Task<> get_own(Call& call) {
    const Snapshot snapshot = co_await call.control().sandboxes().get_snapshot(call.caller(), snapshot_in_path(call));
    if (snapshot.sandbox != call.sandbox())
        throw Error(Code::not_found, "the sandbox has no snapshot " + snapshot.id.str());
    co_await call.reply(snapshot_json(snapshot));
}

Task<> label(Call& call) {
    co_await call.reply(snapshot_json(co_await call.control().sandboxes().label_snapshot(
        call.caller(), snapshot_in_path(call), read_label(call.body()["label"]))));
}

Task<> remove(Call& call) {
    co_await call.control().sandboxes().delete_snapshot(call.caller(), snapshot_in_path(call));
    co_await call.reply(nullptr);
}

}  // namespace

void add_snapshot_routes(Routes& routes) {
    using namespace trait;
    constexpr Surface api = Surface::management;
    const std::string sandbox = "/sandboxes/{sandbox_id}";
    const std::string one = "/snapshots/{snapshot_id}";
    routes.insert(routes.end(),
                  {
                      {api, "POST", sandbox + "/snapshots", "createSnapshot", "Take a full or a disk snapshot",
                       idempotent | waits, "?CreateSnapshot", 202, "Accepted", take},
                      {api, "GET", sandbox + "/snapshots", "listSandboxSnapshots", "List a sandbox's snapshots", paged,
                       "", 200, "Snapshot page", list_own},
                      {api, "GET", sandbox + one, "getSandboxSnapshot", "Get one of a sandbox's snapshots", 0, "", 200,
                       "Snapshot", get_own},
                      {api, "POST", sandbox + ":rollback", "rollbackSandbox",
                       "Return a sandbox to a snapshot of itself or of an ancestor", idempotent | waits, "Rollback",
                       202, "Accepted", roll_back},
                      {api,
                       "GET",
                       "/snapshots",
                       "listSnapshots",
                       "List snapshots, newest first",
                       paged,
                       "",
                       200,
                       "Snapshot page",
                       list_all,
                       {"sandbox_id", "label", "search"}},
                      {api, "GET", one, "getSnapshot", "Get a snapshot", 0, "", 200, "Snapshot", get},
                      {api, "PATCH", one, "labelSnapshot", "Set or clear a snapshot's label", 0, "LabelSnapshot", 200,
                       "Snapshot", label},
                      {api, "DELETE", one, "deleteSnapshot", "Delete a snapshot", 0, "", 204, "", remove},
                  });
}

}  // namespace berth::api
