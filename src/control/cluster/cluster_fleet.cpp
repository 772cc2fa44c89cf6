#include "control/cluster/cluster_fleet.hpp"

#include "cluster/remote_worker.hpp"
#include "control/grants.hpp"
#include "store/cluster_queries.hpp"

namespace berth::control {
namespace {

cluster::RemoteWorker& remote(const Site& site) { return dynamic_cast<cluster::RemoteWorker&>(*site.worker); }

std::string state_of(const Node& row, const cluster::RemoteNode& node, std::int64_t sandboxes) {
    if (row.terminated) return "terminated";
    if (row.lost) return "lost";
    if (!node.linked()) return "unreachable";
    if (row.draining()) return sandboxes == 0 ? "drained" : "draining";
    if (row.cordoned) return "cordoned";
    return node.ready() ? "ready" : "starting";
}

void apply_verb(Node& node, NodeVerb verb, DrainMode mode) {
    switch (verb) {
        case NodeVerb::cordon: node.cordoned = true; break;
        case NodeVerb::uncordon: node.cordoned = false; break;
        case NodeVerb::drain: node.drain = mode; break;
        case NodeVerb::undrain: node.drain.reset(); break;
        case NodeVerb::terminate: node.terminated = true; break;
    }
}

}  // namespace

const Release& ClusterFleet::base() const {
    if (!base_.digest.empty()) return base_;
    // The first worker is ready a renewal before its row says what it has built.
    const auto first = std::ranges::find_if(nodes_, [](const auto& entry) { return entry.second->ready(); });
    return first == nodes_.end() ? base_ : first->second->info->base;
}

Site ClusterFleet::site_of(const Sandbox& sandbox) {
    const std::string& id = sandbox.placement.node_id;
    // It may have only just joined, through another replica.
    const std::shared_ptr<cluster::RemoteNode> node = gate_->node_of({.id = id, .name = id});
    const auto worker = std::make_shared<cluster::RemoteWorker>(node);
    // For the last audit records of a VM whose row has moved on.
    worker->vouch_for({sandbox.org, sandbox.id, {.scope = sandbox.spec.network.scope}});
    return {worker, node->info ? node->info : std::make_shared<const worker::NodeInfo>(sandbox.placement)};
}

Site ClusterFleet::choose(const Wishes& wishes) {
    if (const std::shared_ptr<cluster::RemoteNode> node = best_node(nodes_, wishes))
        return {std::make_shared<cluster::RemoteWorker>(node), node->info};
    for (const auto& [id, node] : nodes_) {
        if (node->row.takes_work() && !node->ready())
            throw cluster::unreachable("the worker " + node->row.name +
                                       " is starting or out of reach, and no other can take it");
    }
    throw no_room(nodes_, wishes);
}

void ClusterFleet::require_room(const Wishes& wishes, std::int64_t count) const {
    for (const auto& [id, node] : nodes_) {
        count -= room_on(*node, wishes);
        if (count <= 0) return;
    }
    throw no_room(nodes_, wishes);
}

std::optional<Reservation> ClusterFleet::promise(const Wishes& wishes) {
    require_room(wishes, 1);
    return std::nullopt;
}

Reservation ClusterFleet::reserve_anyway(const Site& site, const Shape& shape) {
    cluster::RemoteWorker& worker = remote(site);
    const std::int64_t cost = worker::memory_cost(shape, site.node->placement);
    // A sandbox that boots from its disk, and a build, cannot go elsewhere.
    if (worker.node().linked() && (worker.node().free_mib() < cost || worker.node().status.lack))
        throw Error(Code::capacity_unavailable, "the worker " + worker.node().row.name + " has no room for it",
                    {{"reason", "memory_full"}});
    worker.book(cost);
    return {};
}

bool ClusterFleet::suits(const Site& site, const Wishes& wishes) const {
    const cluster::RemoteWorker& worker = remote(site);
    return is_suitable(worker.node(), wishes) && worker.epoch() == worker.node().status.epoch &&
           (!wishes.shape || worker.node().free_mib() >= worker::memory_cost(*wishes.shape, site.node->placement));
}

void ClusterFleet::require_current(store::Sql& sql, const Site& site) const {
    const std::int64_t epoch = remote(site).epoch();
    const std::optional<Node> row = epoch == 0 ? std::nullopt : store::find_node(sql, site.node->placement.node_id);
    if (epoch != 0 && (!row || row->epoch != epoch)) throw cluster::stale_epoch();
}

Task<> ClusterFleet::remove_snapshot(SnapshotId id) {
    if (gate_ && !id.empty()) gate_->drop_snapshot(id);
    co_return;
}

Task<> ClusterFleet::forget_release(std::string digest) {
    for (const auto& [name, node] : nodes_) {
        if (node->wire) node->wire->notify("drop_release", to_json(digest));
    }
    co_return;
}

std::int64_t ClusterFleet::share_of(std::int64_t total) const {
    const std::int64_t count = std::max<std::int64_t>(std::ssize(replicas_), 1);
    return (total + count - 1) / count;
}

PoolCounts ClusterFleet::counts_elsewhere(const PoolId& pool) const {
    PoolCounts sum;
    for (const Replica& replica : replicas_) {
        const auto found = replica.pools.find(pool.str());
        if (found == replica.pools.end() || replica.number == context().claims.tenure.replica) continue;
        sum = {sum.ready + found->second.ready, sum.warming + found->second.warming,
               sum.claimed + found->second.claimed};
    }
    return sum;
}

bool ClusterFleet::is_stalled(const Placement& place, const VmId& vm) const {
    const auto node = nodes_.find(place.node_id);
    return node != nodes_.end() && std::ranges::count(node->second->status.stalled, vm) != 0;
}

Task<std::vector<NodeStatus>> ClusterFleet::nodes() {
    auto [rows, counts] = co_await context().database.read(
        [](store::Sql& sql) { return std::pair(store::all_nodes(sql), store::sandboxes_by_node(sql)); });
    std::vector<NodeStatus> all;
    all.reserve(rows.size());
    // A replica that shows a cordon must place by it too, and hears of another's a moment after the commit.
    const auto is_news = [this](const Node& row) { return gate_->node_of(row)->row.cordoned != row.cordoned; };
    for (const Deadline deadline = after(2s); std::ranges::any_of(rows, is_news) && Clock::now() < deadline;)
        co_await sleep_for(20ms);
    for (const Node& row : rows) {
        const cluster::RemoteNode& node = *gate_->node_of(row);
        all.push_back({row, state_of(row, node, counts[row.id]), node.info ? node.info->placement : Placement(),
                       node.status.memory_mib, node.status.committed_mib, counts[row.id]});
    }
    std::ranges::sort(all, {}, [](const NodeStatus& status) { return std::tie(status.node.name, status.node.id); });
    co_return all;
}

Task<> ClusterFleet::steer(Caller caller, std::string node, NodeVerb verb, DrainMode mode) {
    gate_->note(co_await context().database.write([&](store::Sql& sql) {
        std::optional<Node> row = store::find_node(sql, node);
        if (!row) throw Error(Code::not_found, "there is no node " + quote(node));
        if (row->terminated && verb != NodeVerb::terminate) throw Error(Code::conflict, "the node has been terminated");
        apply_verb(*row, verb, mode);
        store::put(sql, *row);
        audit_operator(sql, caller, "node " + row->name, name_of(verb));
        return *row;
    }));
    context().changes.notify(nodes_topic);
}

}  // namespace berth::control
