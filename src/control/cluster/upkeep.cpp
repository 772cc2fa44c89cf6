// What a replica does besides serving requests: it follows the nodes, drains them, and takes over what others have
// left.
#include "base/log.hpp"
#include "cluster/remote_worker.hpp"
#include "control/builds/builds.hpp"
#include "control/cluster/cluster_fleet.hpp"
#include "control/cluster/inspection.hpp"
#include "control/cluster/leases.hpp"
#include "control/secrets.hpp"

namespace berth::control {
namespace {

/// Workers say when there is trouble, so this only covers a notice that was lost.
constexpr auto inspection_interval = 5min;

/// However many changes come.
constexpr auto least_tick_pause = 100ms;

}  // namespace

Task<> ClusterFleet::open(FleetServices services) {
    services_ = std::make_unique<FleetServices>(services);
    membership_ = std::make_unique<Membership>(context(), options_.address, options_.lease);
    const Gate::Options options{options_.join_token(services.secrets.token_for("join")), options_.lease};
    gate_ = std::make_unique<Gate>(executor_, std::move(listener_), services, nodes_, options,
                                   std::bind_front(&ClusterFleet::inspect_soon, this));
    co_await membership_->enter();
    notices_ =
        std::make_unique<store::Notices>(options_.database, executor_, std::bind_front(&ClusterFleet::receive, this));
    context().changes.tell_others = std::bind_front(&store::Notices::send, notices_.get());
    co_await tick();
    context().background.spawn("keep up with the cluster", keep_up());
    context().background.spawn("accept workers", gate_->run());
}

Task<> ClusterFleet::start() {
    context().progress = "waiting for the workers to connect";
    const auto is_awaited = [](const auto& entry) { return entry.second->row.takes_work() && !entry.second->linked(); };
    // They learn of this replica with their next renewal.
    for (const Deadline deadline = after(3 * renewal_interval(options_.lease));
         std::ranges::any_of(nodes_, is_awaited) && Clock::now() < deadline;)
        co_await sleep_for(50ms);
    log::info("ready: a replica that workers reach at " + options_.address);
}

Task<std::set<VmId>> ClusterFleet::detach() {
    if (!notices_) co_return std::set<VmId>();
    gate_->close();
    co_await logged(membership_->leave());
    co_return std::set<VmId>();
}

void ClusterFleet::receive(const std::string& topic) {
    if (topic == store::Notices::everything) {
        context().changes.receive_all();
        work_left_ = true;
    } else if (!topic.starts_with(Operations::work_topic)) {
        context().changes.receive(topic);
    } else if (const auto id = SandboxId::try_parse(topic.substr(Operations::work_topic.size()))) {
        services_->operations.kick(*id);
    }
}

Task<> ClusterFleet::keep_up() {
    Changes::Watch watch(context().changes, nodes_topic);
    for (std::string complaint; context().phase < Phase::detached;) {
        const Deadline next = after(membership_->interval());
        const std::optional<Error> error = co_await attempt(tick());
        if (std::exchange(complaint, error ? error->what() : "").empty() && error) log::error(complaint);
        co_await sleep_for(least_tick_pause);
        co_await watch.wait(next);
    }
}

Task<> ClusterFleet::tick() {
    Membership::View view = co_await membership_->tick(services_->pools.counts());
    for (const Sandbox& sandbox : view.changed) context().announce(sandbox);
    for (const Replica& known : replicas_)
        work_left_ = work_left_ || std::ranges::count(view.replicas, known.number, &Replica::number) == 0;
    replicas_ = std::move(view.replicas);
    follow_nodes(view.nodes);
    // Apart, so that nothing holds up the next renewal.
    if (std::exchange(work_left_, false)) context().background.spawn("take work over", take_over());
    context().background.spawn("follow the base template", follow_base(std::move(view.nodes)));
}

void ClusterFleet::follow_nodes(const std::vector<Node>& rows) {
    std::set<std::string> present;
    for (const Node& row : rows) {
        present.insert(row.id);
        const std::shared_ptr<cluster::RemoteNode> node = gate_->note(row);
        Chores& state = chores_[row.id];
        if (state.wanted || state.due < Clock::now()) inspect_soon(node);
        if ((row.draining() || (row.terminated && row.lost)) && !std::exchange(state.tending, true))
            context().background.spawn("tend a node", tend(row));
    }
    for (const auto& [id, node] : nodes_) {
        // One without an epoch may have joined only since the rows were read.
        if (present.contains(id) || node->row.epoch == 0) continue;
        node->row.lost = node->row.terminated = true;
        if (node->wire) std::exchange(node->wire, nullptr)->close("it has been terminated");
    }
    std::erase_if(nodes_,
                  [&](const auto& entry) { return !present.contains(entry.first) && entry.second.use_count() == 1; });
    services_->pools.drop_if([](const Site& site, const VmId&) {
        const auto& worker = dynamic_cast<const cluster::RemoteWorker&>(*site.worker);
        return !worker.node().row.takes_work() || worker.epoch() != worker.node().row.epoch;
    });
}

/// Each worker has built its own. All replicas show the same one of those.
Task<> ClusterFleet::follow_base(std::vector<Node> rows) {
    std::erase_if(rows, [](const Node& row) { return row.base_digest.empty(); });
    const auto shown =
        std::ranges::max_element(rows, {}, [](const Node& row) { return std::pair(!row.lost, row.base_built_at); });
    if (shown == rows.end() || shown->base_digest == base_.digest) co_return;
    base_ = {.name = "base", .tags = {"latest"}, .digest = shown->base_digest, .created_at = shown->base_built_at};
    co_await services_->pools.follow_releases();
}

Task<> ClusterFleet::take_over() {
    ScopeExit again([this] { work_left_ = true; });
    context().vault.sweep_again();
    context().newly_due = now();
    context().schedule_changed.notify_all();
    co_await services_->operations.kick_all();
    co_await services_->builds.fail_abandoned();
    again.dismiss();
}

Task<> ClusterFleet::tend(Node node) {
    const ScopeExit done([&] { chores_[node.id].tending = false; });
    std::vector<Sandbox> moved;
    co_await context().database.write([&](store::Sql& sql) {
        const Node row = store::find_node(sql, node.id).value_or(Node());
        if (row.draining()) drain_further(sql, row, moved);
        if (row.terminated && row.lost && !store::has_lodgers(sql, row.id)) store::erase_node(sql, row.id);
    });
    for (const Sandbox& sandbox : moved) services_->operations.kick(sandbox.id);
}

void ClusterFleet::inspect_soon(const std::shared_ptr<cluster::RemoteNode>& node) {
    Chores& state = chores_[node->row.id];
    state.wanted = true;
    if (node->linked() && !std::exchange(state.inspecting, true))
        context().background.spawn("inspect " + node->row.name, keep_inspecting(node));
}

Task<> ClusterFleet::keep_inspecting(std::shared_ptr<cluster::RemoteNode> node) {
    Chores& state = chores_[node->row.id];
    while (node->linked() && context().phase < Phase::draining && std::exchange(state.wanted, false)) {
        // Or else all workers that were connected together would stay due together.
        const std::size_t share = std::hash<std::string>()(node->row.id + std::to_string(now())) % 1000;
        state.due = after(Millis(inspection_interval) * (500 + share) / 1000);
        const std::optional<Error> error = co_await attempt(inspect(*services_, node));
        if (error && !will_pass(*error)) log::error("inspecting " + node->row.name + ": " + error->what());
        state.wanted = state.wanted || error;
        co_await sleep_for(error ? 2s : 1s);
    }
    state.inspecting = false;
}

}  // namespace berth::control
