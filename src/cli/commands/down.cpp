// `berth down`, which leaves no VM on this host.
#include <csignal>

#include "base/process/subprocess.hpp"
#include "cli/client/api_client.hpp"
#include "cli/client/local_server.hpp"
#include "cli/commands/commands.hpp"
#include "cli/terminal/output.hpp"
#include "server/data_dir.hpp"

namespace berth::cli {
namespace {

/// A server that ended with VMs still running left the pool mounted. A new one adopts them, in order to suspend them.
bool has_left_vms(const server::DataDir& data) { return ::access((data.root / "pool/vms").c_str(), F_OK) == 0; }

/// Returns how many VMs it had.
std::size_t drain_worker(const server::Config& config, const server::DataDir& data) {
    std::optional<server::ServerRecord> record = data.running_server();
    if (!record && config.role != "worker")
        throw Error(Code::failed_precondition,
                    "this worker has ended with its VMs still running: start it again, and then run `berth down`");
    if (!record) record = ensure_local_server(config);
    // Version 0.1.0 would die of the signal.
    if (record->is_worker != true)
        throw Error(Code::failed_precondition,
                    "this worker is starting, or of an older version: use `berth node drain`");
    const std::size_t count = list_directory(data.root / "pool/vms").size();
    if (const std::optional<Subprocess> worker = Subprocess::find(record->pid)) {
        note("moving this worker's sandboxes away, which needs a replica and the object store");
        worker->signal(server::drain_signal);
        if (!worker->wait(after(1h))) throw Error(Code::internal, "the worker has not exited; see its log");
    }
    if (!list_directory(data.root / "pool/vms").empty())
        throw Error(Code::internal, "the worker has exited, but some sandboxes could not be moved; see its log");
    note("the worker has stopped");
    return count;
}

/// A replica has no VMs, and the cluster's sandboxes are not this host's to suspend.
void stop_replica(const server::DataDir& data) {
    const std::optional<server::ServerRecord> record = data.running_server();
    if (const std::optional<Subprocess> replica = record ? Subprocess::find(record->pid) : std::nullopt) {
        replica->signal(SIGTERM);
        if (!replica->wait(after(2min))) throw Error(Code::internal, "the replica has not exited; see its log");
    }
    note("the replica has stopped, and the cluster's sandboxes go on");
}

}  // namespace

int down(const Invocation& call, bool force) {
    server::Config config = call.config;
    // A saved login must not make this stop a server somewhere else.
    config.data_dir_chosen = true;
    const server::DataDir data{config.data_dir};
    json::value reply = json::object{{"sandboxes", 0}};
    if (config.url.empty() && ::geteuid() == 0 && !data.running_server() && !has_left_vms(data)) {
        note("no server runs on " + config.data_dir.string());
    } else if (config.url.empty() && ::access(data.node().c_str(), F_OK) == 0) {
        reply.at("sandboxes") = drain_worker(config, data);
    } else if (config.url.empty() && config.role == "api") {
        stop_replica(data);
    } else {
        ApiClient client(Endpoint::of(config));
        const server::ServerRecord local = data.running_server().value_or(server::ServerRecord());
        const std::optional<Subprocess> server =
            local.url == client.endpoint().url ? Subprocess::find(local.pid) : std::nullopt;
        // This shows soon whether the server answers, since the next request has to wait for as long as the suspends
        // take.
        client.call("GET", "/v1/sandboxes?limit=1", nullptr, {}, 15s);
        reply = client.call("POST", "/admin/api/v1/down", json::object{{"force", force}}, {}, 1h);
        if (server && !server->wait(after(2min)))
            throw Error(Code::internal, "the server has not exited; see " + data.log().string());
        note("the server has stopped; sandboxes suspended: " + cell(reply.at("sandboxes")));
    }
    if (call.json) print_json(reply);
    return 0;
}

}  // namespace berth::cli
