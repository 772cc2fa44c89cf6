#include "control/fleet/fleet.hpp"

#include "base/crypto/crypto.hpp"
#include "control/policy/effective_policy.hpp"
#include "store/queries/cluster_queries.hpp"

namespace berth::control {
namespace {

constexpr std::size_t max_remembered_removals = 4096;

std::string state_of(const Node& row, const cluster::WorkerNode& node, std::int64_t sandboxes) {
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

std::shared_ptr<cluster::WorkerNode> Fleet::note(const Node& row) {
    std::shared_ptr<cluster::WorkerNode>& node = nodes_[row.id];
    if (!node) node = std::make_shared<cluster::WorkerNode>(lease_, context_.clock);
    if (row.revision < node->row.revision) return node;
    // Closing it also ends the calls that the worker has not answered.
    if (node->connection && (row.terminated || (row.lost && !node->row.lost)))
        node->connection->close("it has been given up");
    node->row = row;
    node->changed.notify_all();
    return node;
}

void Fleet::note_all(const std::vector<Node>& rows) {
    std::set<std::string> present;
    for (const Node& row : rows) present.insert(note(row)->row.id);
    for (const auto& [id, node] : nodes_) {
        // A node without a fencing token may have joined only since the rows were read.
        if (present.contains(id) || node->row.fencing_token == 0) continue;
        node->row.lost = node->row.terminated = true;
        if (node->connection) std::exchange(node->connection, nullptr)->close("it has been terminated");
    }
    std::erase_if(nodes_,
                  [&](const auto& entry) { return !present.contains(entry.first) && entry.second.use_count() == 1; });
}

Release Fleet::base() const {
    std::tuple<bool, bool, Timestamp> best;
    const std::string* digest = nullptr;
    for (const auto& [id, node] : nodes_) {
        // A worker is ready a moment before its row says what it has built.
        const std::string& own = node->info ? node->info->base.digest : node->row.base_digest;
        const std::tuple rank(!own.empty(), !node->row.lost,
                              node->info ? node->info->base.created_at : node->row.base_built_at);
        if (own.empty() || rank <= best) continue;
        best = rank;
        digest = &own;
    }
    if (digest == nullptr) return {};
    return {
        .name = "base", .tags = {"latest"}, .digest = printable(*digest, 100), .created_at = std::get<Timestamp>(best)};
}

bool Fleet::has_only_workers_with_packs() const {
    return !nodes_.empty() && std::ranges::all_of(nodes_, [](const auto& entry) {
        const cluster::WorkerNode& node = *entry.second;
        return node.row.lost || node.row.fencing_token == 0 || (node.info && node.info->has_packs);
    });
}

bool Fleet::is_stalled(const std::string& node, const VmId& vm) const {
    const auto found = nodes_.find(node);
    return found != nodes_.end() && std::ranges::count(found->second->status.stalled, vm) != 0;
}

WorkerRef Fleet::worker_on(const std::string& node) {
    // It may have only just joined, through another replica.
    return std::make_shared<cluster::WorkerHandle>(nodes_.contains(node) ? nodes_.at(node)
                                                                         : note({.id = node, .name = node}));
}

WorkerRef Fleet::worker_of(const Sandbox& sandbox) {
    WorkerRef worker = worker_on(sandbox.placement.node_id);
    // For the last audit records of a VM whose row has moved on.
    worker->vouch_for({sandbox.org, sandbox.id, {.scope = sandbox.spec.network.scope}});
    return worker;
}

std::vector<WorkerRef> Fleet::holders_of_originals() const {
    std::vector<WorkerRef> holders;
    for (const auto& [id, node] : nodes_) {
        if (node->status.holds_originals) holders.push_back(std::make_shared<cluster::WorkerHandle>(node));
    }
    return holders;
}

WorkerRef Fleet::choose(const PlacementConstraints& constraints) {
    if (const auto node = best_node(nodes_, constraints, context_.ids.fraction()))
        return std::make_shared<cluster::WorkerHandle>(node);
    if (const auto own = nodes_.find(constraints.replaces_vm_on);
        own != nodes_.end() && is_suitable(*own->second, constraints)) {
        WorkerRef worker = std::make_shared<cluster::WorkerHandle>(own->second);
        worker->may_overbook = true;
        return worker;
    }
    for (const auto& [id, node] : nodes_) {
        if (node->row.takes_work() && !node->ready())
            throw cluster::unreachable("the worker " + node->row.name +
                                       " is starting or out of reach, and no other can take it");
    }
    throw no_room(nodes_, constraints);
}

void Fleet::reserve(cluster::WorkerHandle& worker, const VmId& vm, const Shape& shape) const {
    const cluster::WorkerNode& node = worker.node();
    const std::int64_t cost = worker::memory_cost(shape, worker.info().placement);
    // A sandbox that boots from its disk, and a build, cannot go elsewhere.
    if (!worker.may_overbook && node.linked() && (node.free_mib() < cost || node.status.lack)) {
        if (nodes_.size() == 1 && node.row.takes_work()) throw no_room(nodes_, {shape});
        throw Error(Code::capacity_unavailable, "the worker " + node.row.name + " has no room for it",
                    Reason::memory_full);
    }
    worker.book(vm, shape);
}

bool Fleet::has_room(const PlacementConstraints& constraints, std::int64_t count) const {
    for (const auto& [id, node] : nodes_) count -= room_soon_on(*node, constraints);
    return count <= 0;
}

bool Fleet::could_hold(const PlacementConstraints& constraints, std::int64_t count) const {
    for (const auto& [id, node] : nodes_) count -= room_when_empty_on(*node, constraints);
    return count <= 0 || !any_suits(nodes_, constraints);
}

Reservation Fleet::promise(const PlacementConstraints& constraints, std::int64_t count) {
    if (!has_room(constraints, count)) throw no_room(nodes_, constraints, count);
    std::vector<WorkerRef> holders;
    for (const auto& [id, node] : nodes_) {
        const std::int64_t here = std::min(count, room_soon_on(*node, constraints));
        if (here > 0) holders.push_back(std::make_shared<cluster::WorkerHandle>(node));
        for (std::int64_t i = 0; i < here; ++i, --count)
            holders.back()->book(VmId::generate(context_.ids), constraints.shape.value_or(Shape()));
    }
    return Reservation([kept = std::move(holders)]() mutable { kept.clear(); });
}

void Fleet::require_current(store::Sql& sql, const cluster::WorkerHandle& worker, bool has_new_vm) {
    if (worker.fencing_token() == 0) return;
    const std::optional<Node> row = store::find_node(sql, worker.node_id());
    if (!row || row->fencing_token != worker.fencing_token()) throw cluster::fenced_off();
    if (has_new_vm && !row->takes_work())
        throw Error(Code::service_unavailable, "the worker " + row->name + " has been cordoned meanwhile",
                    Reason::node_cordoned);
}

Task<> Fleet::remove_snapshot(SnapshotId id) {
    if (id.empty()) co_return;
    for (const auto& [name, node] : nodes_) {
        if (node->connection && !node->status.holds_originals && (node->cached.contains(id) || !node->jobs.empty()))
            node->connection->notify(cluster::to_worker::drop_snapshot, id);
    }
    // A worker may have made or fetched a copy since it last said what it has, or be out of reach for a while.
    if (removed_.insert(id).second) removal_order_.push_back(id);
    for (; removal_order_.size() > max_remembered_removals; removal_order_.pop_front())
        removed_.erase(removal_order_.front());
    for (const WorkerRef& holder : holders_of_originals()) co_await logged(holder->remove_snapshot(id));
}

void Fleet::note_cached(cluster::WorkerNode& node, const std::vector<SnapshotId>& ids) const {
    node.cached = {ids.begin(), ids.end()};
    for (const SnapshotId& id : node.cached) {
        if (node.connection && removed_.contains(id)) node.connection->notify(cluster::to_worker::drop_snapshot, id);
    }
}

Task<> Fleet::forget_release(std::string digest) {
    for (const auto& [name, node] : nodes_) {
        if (node->connection && !node->status.holds_originals)
            node->connection->notify(cluster::to_worker::drop_release, digest);
    }
    for (const WorkerRef& holder : holders_of_originals()) {
        if (holder->node().ready()) co_await logged(holder->forget_release(digest));
    }
}

Task<std::vector<NodeStatus>> Fleet::nodes() {
    auto [rows, counts] = co_await context_.database.read(
        [](store::Sql& sql) { return std::pair(store::all_nodes(sql), store::sandboxes_by_node(sql)); });
    // The database of a single server may have been a cluster's.
    if (!context_.capabilities.remote_workers)
        std::erase_if(rows, [](const Node& row) { return row.id != local_node; });
    std::vector<NodeStatus> all;
    all.reserve(rows.size());
    for (Node& row : rows) {
        // What this replica shows, it also places by.
        const cluster::WorkerNode& node = *note(row);
        if (!context_.capabilities.remote_workers) row.seen_at = context_.clock.now();
        all.push_back({row, state_of(row, node, counts[row.id]), node.info ? node.info->placement : Placement(),
                       node.status.memory_mib, node.status.committed_mib, counts[row.id]});
    }
    std::ranges::sort(all, {}, [](const NodeStatus& status) { return std::tie(status.node.name, status.node.id); });
    co_return all;
}

Task<> Fleet::steer(Caller caller, std::string node, NodeVerb verb, DrainMode mode) {
    note(co_await context_.database.write([&](store::Sql& sql) {
        std::optional<Node> row = store::find_node(sql, node);
        if (!row) throw Error(Code::not_found, "there is no node " + quote(node));
        if (!context_.capabilities.remote_workers)
            throw Error(Code::conflict, "cannot " + name_of(verb) +
                                            " a single server's own worker: `berth down` suspends its sandboxes");
        if (row->terminated && verb != NodeVerb::terminate) throw Error(Code::conflict, "the node has been terminated");
        apply_verb(*row, verb, mode);
        store::put(sql, *row);
        audit_operator(sql, caller, "node " + row->name, name_of(verb));
        return *row;
    }));
    context_.changes.notify(nodes_topic);
}

bool still_suits(const cluster::WorkerHandle& worker, const PlacementConstraints& constraints) {
    return room_on(worker.node(), constraints) > 0 && worker.fencing_token() == worker.node().status.fencing_token;
}

bool is_transient(const Error& error) {
    constexpr std::array reasons{Reason::database_unavailable, Reason::node_unreachable, Reason::node_lost,
                                 Reason::stale_epoch,          Reason::node_full,        Reason::node_cordoned};
    return std::ranges::count(reasons, error.root_cause()) != 0;
}

channel::Identity identity_of(const SandboxId& id) {
    return {"sbx-" + id.str().substr(id.str().size() - 12), sha256_hex("machine-id " + id.str()).substr(0, 32)};
}

}  // namespace berth::control
