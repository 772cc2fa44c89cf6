// The commands that make one request, or one for each argument, and print the reply.
#include "cli/client/api_client.hpp"
#include "cli/commands/request_bodies.hpp"
#include "cli/terminal/output.hpp"
#include "server/data_dir.hpp"
#include "server/database.hpp"

namespace berth::cli {
namespace {

constexpr const char* pools_path = "/admin/api/v1/warm-pools";
constexpr const char* hosted_path = "/admin/api/v1/sandboxes";

std::string snapshot_path(ApiClient& client, const std::string& reference) {
    return "/v1/snapshots/" + client.snapshot_id(reference);
}

}  // namespace

int create(const Invocation& call, const SandboxOptions& options) {
    const json::object body = sandbox_body(options);
    ApiClient client(Endpoint::of(call.config));
    const json::object accepted = client.create_sandbox(body, call.config.queue_timeout);
    const std::string path = "/v1/sandboxes/" + cell(accepted.at("sandbox_id"));
    // One that was never created has nothing worth keeping.
    if (accepted.at("operation").at("state") != "succeeded") client.await("DELETE", path);
    require_success(accepted);
    return print_item(call.json, client.call("GET", path));
}

int list(const Invocation& call, const ListOptions& options) {
    std::vector<std::string> filters;
    if (!options.states.empty()) filters.push_back("state=" + percent_encode(join(options.states, ",")));
    for (const auto& [key, value] : key_values(options.metadata, "--metadata")) {
        filters.push_back("metadata." + percent_encode(key) + "=" + percent_encode(cell(value)));
    }
    json::array sandboxes = ApiClient(Endpoint::of(call.config))
                                .list(options.all_orgs ? hosted_path : "/v1/sandboxes?" + join(filters, "&"));
    if (options.quiet && !call.json) {
        for (const json::value& sandbox : sandboxes) print_item(call.json, sandbox);
        return 0;
    }
    if (options.all_orgs)
        return print_items(call.json, sandboxes,
                           {{"ID", "/id"},
                            {"ORG", "/org"},
                            {"NAME", "/name"},
                            {"STATE", "/state"},
                            {"STALLED", "/stalled"},
                            {"WRITTEN_MIB", "/disk_written_mib"},
                            {"CREATED", "/created_at"}});
    for (json::value& sandbox : sandboxes) {
        if (!call.json && sandbox.at_pointer("/conditions/0/reason") == "disk_full") sandbox.at("state") = "stalled";
    }
    return print_items(call.json, sandboxes,
                       {{"ID", "/id"},
                        {"NAME", "/name"},
                        {"STATE", "/state"},
                        {"TEMPLATE", "/template"},
                        {"VCPU", "/effective_resources/vcpu"},
                        {"MEMORY_MIB", "/effective_resources/memory_mib"},
                        {"CREATED", "/created_at"},
                        {"DEADLINE", "/expires_at"},
                        {"THEN", "/expires_action"}});
}

int inspect(const Invocation& call, const std::string& sandbox) {
    ApiClient client(Endpoint::of(call.config));
    print_json(client.call("GET", client.sandbox_path(sandbox)));
    return 0;
}

int apply_verb(const Invocation& call, const std::string& verb, const std::vector<std::string>& sandboxes) {
    ApiClient client(Endpoint::of(call.config));
    return for_each(call.json, sandboxes, [&](const std::string& sandbox) {
        const std::string path = client.sandbox_path(sandbox);
        const Millis queue_timeout = verb == "wake" || verb == "start" ? call.config.queue_timeout : Millis();
        const json::object accepted = verb == "delete" ? client.await("DELETE", path)
                                                       : client.await_room(path + ":" + verb, nullptr, queue_timeout);
        require_success(accepted);
        return accepted.at("operation");
    });
}

int apply_verb_to_matches(const Invocation& call, const std::string& verb, const std::vector<std::string>& metadata) {
    ApiClient client(Endpoint::of(call.config));
    const json::value reply =
        client.call("POST", "/v1/sandboxes:" + verb, json::object{{"metadata", key_values(metadata, "--metadata")}});
    std::vector<std::string> ids;
    std::map<std::string, json::object> accepted;
    for (const json::value& one : reply.at("operations").as_array())
        accepted[ids.emplace_back(cell(one.at("sandbox_id")))] = one.as_object();
    if (ids.empty()) note("no sandbox matches");
    return for_each(call.json, ids, [&](const std::string& id) {
        const json::object ended = client.await_operation(accepted.at(id));
        require_success(ended);
        if (!call.json) print_line(id);
        return ended.at("operation");
    });
}

int remove_from_any_org(const Invocation& call, const std::vector<std::string>& sandboxes, bool force) {
    ApiClient client(Endpoint::of(call.config));
    return for_each(call.json, sandboxes, [&](const std::string& sandbox) {
        const std::optional<SandboxId> id = sandbox_id_in(sandbox);
        if (!id) throw Error(Code::invalid_request, "--any-org takes whole ids, as `berth ls --all-orgs` shows them");
        client.call("DELETE", hosted_path + ("/" + id->str()) + (force ? "?force=true" : ""), nullptr, {}, 20min);
        return json::value(id->str());
    });
}

int fork(const Invocation& call, const std::string& sandbox, std::int64_t count, const SandboxOptions& options) {
    json::object body = network_body(options.network);
    body.insert({{"count", count},
                 {"env", environment_of(options.env_files, options.env, "--env")},
                 {"metadata", key_values(options.metadata, "--metadata")}});
    // Each needs a name of its own, or else the name would serve for none.
    for (std::int64_t i = 1; options.name && i <= std::min<std::int64_t>(count, 100); ++i) {
        body.emplace("children", json::array())
            .first->value()
            .as_array()
            .push_back(json::object{{"name", count == 1 ? *options.name : *options.name + "-" + std::to_string(i)}});
    }
    ApiClient client(Endpoint::of(call.config));
    const json::object accepted =
        client.await_room(client.sandbox_path(sandbox) + ":fork", body, call.config.queue_timeout);
    require_success(accepted);
    const json::value& children = accepted.at("operation").at_pointer("/result/sandbox_ids");
    if (call.json) print_json(children);
    if (!call.json) print_line(join(from_json<std::vector<std::string>>(children), "\n"));
    return 0;
}

int take_snapshot(const Invocation& call, const std::string& sandbox, bool disk_only,
                  const std::optional<std::string>& label) {
    ApiClient client(Endpoint::of(call.config));
    const json::object accepted =
        client.perform("POST", client.sandbox_path(sandbox) + "/snapshots",
                       json::object{{"type", disk_only ? "disk" : "full"}, {"label", to_json(label)}});
    return print_item(call.json, client.call("GET", snapshot_path(client, cell(accepted.at("snapshot_id")))));
}

int list_snapshots(const Invocation& call, const std::optional<std::string>& sandbox) {
    ApiClient client(Endpoint::of(call.config));
    // By id it works for a sandbox that has been deleted too.
    const std::string filter = sandbox ? "?sandbox_id=" + client.sandbox_id(*sandbox) : "";
    return print_items(call.json, client.list("/v1/snapshots" + filter),
                       {{"ID", "/id"},
                        {"LABEL", "/label"},
                        {"TYPE", "/snapshot_type"},
                        {"STATE", "/state"},
                        {"RETENTION", "/retention_tier"},
                        {"SANDBOX", "/sandbox_id"},
                        {"CREATED", "/created_at"}});
}

int label_snapshot(const Invocation& call, const std::string& snapshot, const std::optional<std::string>& label) {
    ApiClient client(Endpoint::of(call.config));
    return print_item(call.json,
                      client.call("PATCH", snapshot_path(client, snapshot), json::object{{"label", to_json(label)}}));
}

int remove_snapshots(const Invocation& call, const std::vector<std::string>& snapshots) {
    ApiClient client(Endpoint::of(call.config));
    return for_each(call.json, snapshots, [&](const std::string& snapshot) {
        client.call("DELETE", snapshot_path(client, snapshot));
        return json::value(snapshot);
    });
}

int roll_back(const Invocation& call, const std::string& sandbox, const std::string& snapshot,
              const RollbackOptions& options) {
    ApiClient client(Endpoint::of(call.config));
    const json::object accepted = client.perform("POST", client.sandbox_path(sandbox) + ":rollback",
                                                 json::object{{"snapshot_name", snapshot},
                                                              {"auto_restart", !options.no_start},
                                                              {"restore_memory", !options.disk_only},
                                                              {"revert_volumes", options.revert_volumes}});
    if (call.json) print_json(accepted.at("operation"));
    return 0;
}

int list_pools(const Invocation& call) {
    const json::value pools = ApiClient(Endpoint::of(call.config)).call("GET", pools_path);
    const int status = print_items(call.json, pools.as_array(),
                                   {{"ID", "/id"},
                                    {"TEMPLATE", "/template_name"},
                                    {"VCPU", "/vcpu"},
                                    {"MEMORY_MIB", "/memory_mib"},
                                    {"ENABLED", "/enabled"},
                                    {"TARGET", "/target_ready_slots"},
                                    {"READY", "/ready_slots"},
                                    {"CLAIMED", "/claimed_slots"}});
    for (const json::value& pool : pools.as_array()) {
        const json::value* problem = pool.as_object().if_contains("problem");
        if (!call.json && problem != nullptr && problem->is_object())
            note(cell(pool.at("id")) + " is not filling: " + cell(problem->at("message")));
    }
    return status;
}

int set_pool(const Invocation& call, const std::string& template_name, const Resources& resources, std::int64_t size) {
    json::object body = to_json(resources).as_object();
    body.insert({{"template_name", template_name}, {"target_ready_slots", size}});
    ApiClient client(Endpoint::of(call.config));
    try {
        return print_item(call.json, client.call("PUT", std::string(pools_path) + "?if_absent=true", body));
    } catch (const Error& error) {
        const std::string existing = error.detail("pool_id");
        if (existing.empty()) throw;
        return print_item(call.json, client.call("PATCH", pools_path + ("/" + PoolId::parse(existing).str()),
                                                 json::object{{"target_ready_slots", size}}));
    }
}

int remove_pool(const Invocation& call, const std::string& pool) {
    return print_item(
        call.json,
        ApiClient(Endpoint::of(call.config)).call("DELETE", std::string(pools_path) + "/" + PoolId::parse(pool).str()));
}

int move_database(const Invocation& call) {
    const server::DataDir data{call.config.data_dir};
    const std::int64_t rows = server::move_database(call.config);
    if (call.json) print_json(json::object{{"rows", rows}});
    note("moved " + std::to_string(rows) +
         " rows. From now on the server needs the same --database, as a flag or in berth.toml; " +
         data.moved_database().string() + " can be deleted");
    return 0;
}

}  // namespace berth::cli
