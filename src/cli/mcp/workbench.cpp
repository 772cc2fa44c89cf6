#include "cli/mcp/workbench.hpp"

#include <fmt/format.h>

#include "cli/mcp/desktop_tools.hpp"
#include "cli/mcp/guest_tools.hpp"
#include "cli/terminal/output.hpp"

namespace berth::cli {
namespace {

bool has_volumes(const json::object& sandbox) {
    const json::value* mounts = sandbox.if_contains("volume_mounts");
    return mounts != nullptr && !mounts->as_array().empty();
}

}  // namespace

std::string Workbench::describe() const {
    const auto given = [this](const char* name) { return options_.sandbox.if_contains(name); };
    std::string text = fmt::format(
        "Each sandbox is a Linux VM of its own, of which you may have {} at once. "
        "You cannot change its network policy; what that forbids fails with an unknown host or a 403.",
        options_.max_sandboxes);
    if (const json::value* policy = given("network_policy"))
        text += " The policy: " + to_text(policy->at("egress")) + ".";
    if (const json::value* secrets = given("secrets")) {
        std::vector<std::string> names;
        for (const auto& [variable, secret] : secrets->as_object()) names.push_back("$" + std::string(variable));
        text +=
            " Use " + join(names, ", ") + " in HTTP headers as credentials: the real values are put in outside the VM.";
    }
    if (options_.has_desktop) text += " Each has a desktop with a web browser, which you see with screenshot.";
    if (has_volumes(options_.sandbox)) text += " One that is made from a snapshot gets its files, and no processes.";
    return text;
}

std::string Workbench::own(const Owned& owned, const api::Field& id) const {
    std::string text = id.text(100);
    const std::scoped_lock lock(mutex_);
    if (!owned.ids.contains(text))
        throw Error(Code::not_found, fmt::format("you have no {} {}; see list_sandboxes", owned.noun, quote(text)));
    return text;
}

ScopeExit Workbench::make_room(Owned& owned, std::int64_t count, std::int64_t most) {
    const std::scoped_lock lock(mutex_);
    if (std::ssize(owned.ids) + owned.promised + count > most)
        throw Error(Code::quota_exceeded,
                    fmt::format("you may have {} at once: use delete_{} first", most, owned.noun));
    owned.promised += count;
    return ScopeExit([this, &owned, count] {
        const std::scoped_lock again(mutex_);
        owned.promised -= count;
    });
}

void Workbench::adopt(Owned& owned, const json::value& id) {
    const std::scoped_lock lock(mutex_);
    owned.ids.insert(cell(id));
}

void Workbench::remove(ApiClient& client, Owned& owned, const std::string& id) {
    try {
        if (&owned == &sandboxes_) {
            client.perform("DELETE", "/v1/sandboxes/" + id);
        } else {
            client.call("DELETE", "/v1/snapshots/" + id);
        }
    } catch (const Error& error) {
        if (error.code() != Code::not_found) throw;
    }
    const std::scoped_lock lock(mutex_);
    owned.ids.erase(id);
}

json::object Workbench::create(ApiClient& client, const api::Field& arguments) {
    json::object body = options_.sandbox;
    if (arguments["snapshot_id"]) {
        body["snapshot"] = own(snapshots_, arguments["snapshot_id"]);
        body["restore_memory"] = !has_volumes(options_.sandbox);
        body.erase("template");
    }
    const ScopeExit room = make_room(sandboxes_, 1, options_.max_sandboxes);
    const json::object accepted = client.create_sandbox(std::move(body), {});
    const json::value& id = accepted.at("sandbox_id");
    adopt(sandboxes_, id);
    if (accepted.at("operation").at("state") != "succeeded") remove(client, sandboxes_, cell(id));
    require_success(accepted);
    return {{"sandbox_id", id}};
}

json::object Workbench::list(ApiClient& client) {
    std::unique_lock lock(mutex_);
    const std::set<std::string> ids = sandboxes_.ids;
    json::value snapshots = to_json(std::vector(snapshots_.ids.begin(), snapshots_.ids.end()));
    lock.unlock();
    json::array sandboxes;
    for (const std::string& id : ids) {
        try {
            const json::value found = client.call("GET", "/v1/sandboxes/" + id);
            sandboxes.push_back(
                json::object{{"sandbox_id", id}, {"state", found.at("state")}, {"parent_id", found.at("parent_id")}});
        } catch (const Error& error) {
            if (error.code() != Code::not_found) throw;
            remove(client, sandboxes_, id);
        }
    }
    return {{"sandboxes", std::move(sandboxes)}, {"snapshot_ids", std::move(snapshots)}};
}

json::object Workbench::fork(ApiClient& client, const std::string& path, const api::Field& arguments) {
    const std::int64_t count = arguments["count"].optional_integer(1, 100).value_or(1);
    const ScopeExit room = make_room(sandboxes_, count, options_.max_sandboxes);
    const json::object accepted = client.perform("POST", path + ":fork", json::object{{"count", count}});
    const json::value& ids = accepted.at("operation").at("result").at("sandbox_ids");
    for (const json::value& id : ids.as_array()) adopt(sandboxes_, id);
    return {{"sandbox_ids", ids}};
}

json::object Workbench::snapshot(ApiClient& client, const std::string& path) {
    const ScopeExit room = make_room(snapshots_, 1, options_.max_snapshots);
    const json::object accepted = client.perform("POST", path + "/snapshots", json::object{{"type", "full"}});
    adopt(snapshots_, accepted.at("snapshot_id"));
    return {{"snapshot_id", accepted.at("snapshot_id")}};
}

json::object Workbench::call(const std::string& tool, const api::Field& arguments, const std::stop_token& stop) {
    ApiClient client(endpoint_);
    if (tool == "create_sandbox") return create(client, arguments);
    if (tool == "list_sandboxes") return list(client);
    if (tool.starts_with("delete_")) {
        Owned& owned = tool == "delete_sandbox" ? sandboxes_ : snapshots_;
        const std::string id = own(owned, arguments[std::string(owned.noun) + "_id"]);
        remove(client, owned, id);
        return {{"deleted", id}};
    }
    const std::string path = "/v1/sandboxes/" + own(sandboxes_, arguments["sandbox_id"]);
    if (tool == "fork_sandbox") return fork(client, path, arguments);
    if (tool == "snapshot_sandbox") return snapshot(client, path);
    if (tool == "run_command") return run_shell_command(client, path, arguments, stop);
    if (tool == "read_file") return read_guest_file(client, path, arguments);
    if (tool == "write_file") return write_guest_file(client, path, arguments);
    return use_desktop(client, path, tool, arguments, stop);
}

bool Workbench::clear() {
    ApiClient client(endpoint_);
    for (Owned* owned : {&sandboxes_, &snapshots_}) {
        for (const std::string& id : std::set(owned->ids)) {
            try {
                remove(client, *owned, id);
            } catch (const Error& error) {
                note("cannot delete " + id + ": " + error.what());
            }
        }
    }
    return sandboxes_.ids.empty() && snapshots_.ids.empty();
}

}  // namespace berth::cli
