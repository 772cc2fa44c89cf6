#include "control/single_server.hpp"

#include "cluster/transport/memory.hpp"
#include "control/lifecycle/down.hpp"
#include "store/queries/cluster_queries.hpp"

namespace berth::control {
namespace {

/// Each gateway's calls are paced already, and no network has to leave room for a renewal.
constexpr std::size_t own_gateway_calls = 4096;

Node register_own_worker(store::Sql& sql) {
    const std::string id(local_node);
    for (const auto& [node, count] : store::sandboxes_by_node(sql)) {
        if (node != id)
            throw Error(Code::failed_precondition,
                        "the database has sandboxes on the workers of a cluster: use --role api, or drain them first");
    }
    Node row = store::find_node(sql, id).value_or(Node{.id = id, .name = id, .joined_at = sql.now()});
    store::put(sql, row);
    return row;
}

}  // namespace

Task<std::shared_ptr<cluster::Connection>> SingleServer::dial() {
    cluster::ConnectionEnds ends = cluster::connect_in_memory(std::string(local_node));
    control().workers().accept(std::move(ends.replica));
    co_return std::move(ends.worker);
}

Task<> SingleServer::open(AdminKeySource admin_key) {
    Context& context = control().context();
    co_await control().open(std::move(admin_key));
    node_ = control().fleet().note(co_await context.database.write(register_own_worker));
    co_await control().builds().open();
    const std::string id(local_node);
    const cluster::AgentOptions agent{worker_options_.memory_overcommit, {worker_options_.cache_bytes, true}, false};
    member_ = std::make_unique<cluster::Member>(
        context.tasks.executor(), worker_, [this](const std::string&) { return dial(); },
        cluster::MemberOptions{
            id, id, control().secrets().root_certificate(), {"the control plane"}, agent, own_gateway_calls});
    co_await member_->connect();
    // From then on a create can be accepted, since the ledger has the VMs that are running.
    while (!co_await node_->changed.wait_until([this] { return node_->linked(); }, context.clock.after(1s))) {
        const std::optional<Error>& refusal = member_->refusal();
        if (refusal && !is_transient(*refusal) && !store::is_outage(*refusal)) throw Error(*refusal);
    }
}

Task<> SingleServer::start() {
    Context& context = control().context();
    co_await member_->prepare([&context](const std::string& step) { context.phase.progress = step; });
    co_await node_->changed.wait_until(
        [this] { return node_->ready() && node_->inspected_token == node_->status.fencing_token; }, never);
    co_await restart_clocks(context);
    co_await control().start();
}

Task<std::set<VmId>> SingleServer::stop(Deadline deadline) {
    store::Database& database = control().context().database;
    co_await control().stop(deadline);
    if (member_) co_await member_->stop(deadline);
    co_await database.await_writes();
    std::set<VmId> wanted;
    for (const auto& [vm, owner] :
         co_await database.read([](store::Sql& sql) { return store::vm_owners_on(sql, std::string(local_node)); })) {
        if (owner.generation) wanted.insert(vm);
    }
    co_return wanted;
}

}  // namespace berth::control
