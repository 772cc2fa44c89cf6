// Volumes.
#include "api/core/call.hpp"
#include "api/native/format/policy_format.hpp"
#include "api/native/format/requests.hpp"
#include "api/native/format/views.hpp"

namespace berth::api {
namespace {

VolumeId volume_in_path(const Call& call) { return VolumeId::parse(call.parameter("volume_id")); }

/// The operation's record, and the members of any other 202.
Task<> reply_changed(Call& call, Task<Operation> change) {
    json::object body = operation_json(co_await std::move(change));
    const json::object record = body;
    body.insert({{"operation_id", record.at("id")}, {"volume_id", record.at("target_id")}, {"operation", record}});
    co_await call.reply(std::move(body));
}

std::int64_t required_size(const Field& body) {
    const std::optional<std::int64_t> size = read_volume_size(body);
    if (!size) throw body["size_gib"].wrong_type("an integer");
    return *size;
}

Task<> add_volume(Call& call, VolumeId source) {
    const Field body = call.body();
    const std::optional<std::string> name = body["name"] ? std::optional(read_name(body["name"])) : std::nullopt;
    const std::optional<std::int64_t> size = source.empty() ? required_size(body) : read_volume_size(body);
    return reply_changed(
        call, call.control().volumes().create(call.caller(), name, size, std::move(source), call.idempotency()));
}

Task<> grow_volume(Call& call) {
    if (call.body()["name"]) throw call.body()["name"].invalid("cannot be changed");
    return reply_changed(call, call.control().volumes().grow(call.caller(), volume_in_path(call),
                                                             required_size(call.body()), call.idempotency()));
}

Task<> remove_volume(Call& call) {
    return reply_changed(call,
                         call.control().volumes().remove(call.caller(), volume_in_path(call), call.idempotency()));
}

Task<> get_volume(Call& call) {
    co_await call.reply(volume_json(co_await call.control().volumes().get(call.caller(), volume_in_path(call))));
}

Task<> list_volumes(Call& call) {
    const store::Page<Volume> page = co_await call.control().volumes().list(call.caller(), call.page("after"));
    json::array volumes;
    for (const Volume& volume : page.items) volumes.push_back(volume_json(volume));
    const json::value next = page.next ? json::value(call.cursor_for(encode(*page.next))) : json::value();
    co_await call.reply(json::object{{"volumes", std::move(volumes)}, {"next_after", next}});
}

}  // namespace

void add_volume_routes(Routes& routes) {
    using namespace trait;
    constexpr Surface api = Surface::management;
    const std::string one = "/volumes/{volume_id}";
    routes.insert(routes.end(),
                  {
                      {api, "POST", "/volumes", "createVolume", "Create a volume", idempotent, "VolumeRequest", 202,
                       "VolumeChanged", [](Call& call) { return add_volume(call, {}); }},
                      {api,
                       "GET",
                       "/volumes",
                       "listVolumes",
                       "List volumes, newest first",
                       0,
                       "",
                       200,
                       "Volumes",
                       list_volumes,
                       {"limit", "after"}},
                      {api, "GET", one, "getVolume", "Get a volume", 0, "", 200, "Volume", get_volume},
                      {api, "PATCH", one, "growVolume", "Make a volume larger", idempotent, "VolumeRequest", 202,
                       "VolumeChanged", grow_volume},
                      {api, "POST", one + ":clone", "cloneVolume", "Copy a volume", idempotent, "?VolumeRequest", 202,
                       "VolumeChanged", [](Call& call) { return add_volume(call, volume_in_path(call)); }},
                      {api, "DELETE", one, "deleteVolume", "Delete a volume", idempotent, "", 202, "VolumeChanged",
                       remove_volume},
                  });
}

}  // namespace berth::api
