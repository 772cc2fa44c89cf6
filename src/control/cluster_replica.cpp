#include "control/cluster_replica.hpp"

#include "base/log.hpp"
#include "control/cluster/leases.hpp"

namespace berth::control {
namespace {

/// However many changes come.
constexpr auto least_tick_pause = 100ms;

}  // namespace

ClusterReplica::ClusterReplica(const Executor& executor, store::Database& database, Options options,
                               ReplicaOptions replica_options)
    : Deployment(executor, database, {.peers = true, .remote_workers = true, .portable_disks = true},
                 std::move(options)),
      options_(std::move(replica_options)),
      membership_(context_, control().lease(), options_.address, control().options().worker_lease) {}

Task<> ClusterReplica::open(AdminKeySource admin_key) {
    co_await control().open(std::move(admin_key));
    co_await membership_.enter(options_.on_eviction);
    notices_ = options_.open_notices(std::bind_front(&ClusterReplica::receive, this));
    context_.changes.tell_others = std::bind_front(&store::Notices::send, notices_.get());
    co_await tick();
    context_.tasks.spawn("keep up with the cluster", keep_up());
    co_await control().builds().open();
}

Task<> ClusterReplica::start() {
    context_.phase.progress = "waiting for the workers to connect";
    // Workers learn of this replica with their next renewal.
    const Deadline deadline = context_.clock.after(3 * renewal_interval(control().options().worker_lease));
    for (const auto& [id, node] : WorkerNodes(control().fleet().known()))
        co_await node->changed.wait_until([&] { return !node->row.takes_work() || node->linked(); }, deadline);
    log::info("ready: a replica that workers reach at " + options_.address);
    co_await control().start();
}

Task<std::set<VmId>> ClusterReplica::stop(Deadline deadline) {
    co_await control().stop(deadline);
    if (notices_) co_await logged(membership_.leave());
    context_.changes.tell_others = [](const std::string&) {};
    co_return std::set<VmId>();
}

void ClusterReplica::receive(const std::string& topic) {
    if (topic == store::Notices::everything) {
        context_.changes.receive_all();
        work_left_ = true;
    } else if (!topic.starts_with(Operations::work_topic)) {
        context_.changes.receive(topic);
    } else if (const auto id = SandboxId::try_parse(topic.substr(Operations::work_topic.size()))) {
        control().operations().kick(*id);
    }
}

Task<> ClusterReplica::keep_up() {
    Changes::Watch watch(context_.changes, nodes_topic);
    for (std::string complaint;;) {
        const Deadline next = context_.clock.after(membership_.interval());
        const std::optional<Error> error = co_await attempt(tick());
        if (std::exchange(complaint, error ? error->what() : "").empty() && error) log::error(complaint);
        co_await sleep_for(least_tick_pause);
        co_await watch.wait(next);
    }
}

Task<> ClusterReplica::tick() {
    Membership::View view = co_await membership_.tick(control().pools().counts());
    for (const std::int64_t known : std::exchange(replicas_, {}))
        work_left_ = work_left_ || std::ranges::count(view.replicas, known, &Replica::number) == 0;
    for (const Replica& replica : view.replicas) replicas_.push_back(replica.number);
    std::erase_if(view.replicas,
                  [this](const Replica& replica) { return replica.number == control().lease().replica; });
    control().pools().set_peers(std::move(view.replicas));
    control().fleet().note_all(view.nodes);

    // In tasks of their own, so that nothing holds up the next renewal.
    for (const Node& row : view.nodes) {
        if ((row.draining() || (row.terminated && row.lost)) && tending_.insert(row.id).second)
            context_.tasks.spawn("tend a node", tend(row.id));
    }
    if (std::exchange(work_left_, false)) context_.tasks.spawn("take work over", take_over());
}

Task<> ClusterReplica::take_over() {
    ScopeExit again([this] { work_left_ = true; });
    co_await control().take_over();
    again.dismiss();
}

Task<> ClusterReplica::tend(std::string node) {
    const ScopeExit done([&] { tending_.erase(node); });
    co_await context_.database.write([&](store::Sql& sql) {
        const Node row = store::find_node(sql, node).value_or(Node());
        if (row.draining()) drain_further(sql, row);
        if (row.terminated && row.lost && !store::has_sandboxes_on(sql, row.id)) store::erase_node(sql, row.id);
    });
}

}  // namespace berth::control
