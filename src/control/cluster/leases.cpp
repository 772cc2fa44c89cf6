#include "control/cluster/leases.hpp"

#include "control/execution/queue.hpp"
#include "control/policy/effective_policy.hpp"

namespace berth::control {
namespace {

constexpr std::int64_t moves_at_once = 8;

std::optional<EffectivePolicy> policy_on_return(store::Sql& sql, const Sandbox& sandbox, std::size_t& room) {
    if (!sandbox.resident()) return std::nullopt;
    // During a rollback, the VM that is to replace this one may have a network already.
    const std::vector<Operation> queue = store::unfinished_operations(sql, sandbox.id);
    if (room == 0 || (!queue.empty() && queue[0].action == Action::rollback && queue[0].started_at))
        return EffectivePolicy();
    EffectivePolicy effective = effective_policy_of(sql, sandbox);
    room -= std::min(room, encode(effective).size());
    return room == 0 ? EffectivePolicy() : std::move(effective);
}

std::vector<cluster::Order> orders_for(store::Sql& sql, const Node& node, const cluster::Holdings& holdings,
                                       std::size_t room) {
    const std::set<VmId> alive(holdings.alive.begin(), holdings.alive.end());
    const std::set<VmId> disks(holdings.disks.begin(), holdings.disks.end());
    std::vector<cluster::Order> orders;
    for (Sandbox& sandbox : store::sandboxes_on(sql, node.id)) {
        const std::string before = encode(sandbox);
        if (const std::optional<State> was = std::exchange(sandbox.before_node_lost, std::nullopt)) {
            sandbox.state = *was;
            sandbox.note = sandbox.resident() ? "" : "its worker was lost, and has returned";
            sandbox.updated_at = sql.now();
            // As after a wake. Otherwise an overdue idle action would meet the requests that have waited for the
            // worker.
            if (*was == State::running) sandbox.activity.note(Activity::command, sql.now());
        }
        const bool was_resident = sandbox.resident();
        const bool has_disk = disks.contains(sandbox.vm);
        if (!std::exchange(sandbox.disk_lost, !has_disk) && !has_disk) {
            sandbox.lose_memory(
                State::failed, "its disk is not on its host any more: roll it back to one of its snapshots", sql.now());
        } else if (sandbox.resident() && !alive.contains(sandbox.vm)) {
            sandbox.lose_memory(State::stopped, "its VM ended while Berth was away, as in a host reboot", sql.now());
        }
        orders.push_back({sandbox.vm, policy_on_return(sql, sandbox, room), sandbox.state == State::paused,
                          worker::memory_cost(sandbox.shape, sandbox.placement), !was_resident});
        if (encode(sandbox) == before) continue;
        store::put(sql, sandbox);
    }
    return orders;
}

/// What the sandbox last woke from is still in the object store, and may be newer than any of its snapshots.
void keep_waking_as_snapshot(store::Sql& sql, Sandbox& sandbox) {
    const std::optional<Waking> waking = std::exchange(sandbox.waking, std::nullopt);
    if (!waking) return;
    store::put(sql, Snapshot{.id = std::exchange(sandbox.woke_from, {}),
                             .org = sandbox.org,
                             .scope = sandbox.spec.network.scope,
                             .sandbox = sandbox.id,
                             .type = waking->type,
                             .state = SnapshotState::ready,
                             .periodic = true,
                             .sandbox_name = sandbox.spec.name.value_or(""),
                             .shape = waking->shape,
                             .template_ref = sandbox.spec.template_ref,
                             .template_digest = sandbox.template_digest,
                             .env = sandbox.spec.env,
                             .config = sandbox.config,
                             .has_volumes = !sandbox.spec.mounts.empty(),
                             .placement = waking->placement,
                             .created_at = waking->at});
}

bool could_not_be_suspended(store::Sql& sql, const Sandbox& sandbox) {
    return std::ranges::any_of(store::latest_operations(sql, {sandbox.org}, sandbox.id, 2), [](const Operation& last) {
        return last.input.moving && last.action == Action::suspend && last.failure &&
               last.failure->reason != Reason::object_store_unavailable;
    });
}

}  // namespace

Node known_node(store::Sql& sql, const std::string& id) {
    std::optional<Node> node = store::find_node(sql, id);
    if (!node || node->terminated)
        throw Error(Code::unauthorized,
                    "this worker has been terminated: to join as a new one, delete node.json in its data directory");
    return std::move(*node);
}

cluster::RenewReply renew_lease(store::Sql& sql, Node& node, const cluster::RenewRequest& request,
                                std::size_t policy_bytes) {
    cluster::RenewReply reply{.lease = node.lease};
    reply.fencing_token = node.fencing_token;
    // A request with holdings needs the current token too, since its list must not be older than that token.
    if (node.fencing_token != request.fencing_token || (node.lost && !request.holdings)) return reply;
    if (request.holdings) {
        ++node.fencing_token;
        node.lost = false;
        reply.orders = orders_for(sql, node, *request.holdings, policy_bytes);
    }
    ++node.beats;
    node.seen_at = sql.now();
    node.leaving = request.leaving;
    node.name = printable(request.name, 100);
    node.version = printable(request.version, 100);
    if (!request.base_digest.empty()) {
        node.base_digest = printable(request.base_digest, 100);
        node.base_built_at = std::clamp<Timestamp>(request.base_built_at, 0, sql.now());
    }
    store::put(sql, node);
    reply.granted = true;
    reply.fencing_token = node.fencing_token;
    reply.vacated = node.leaving && !store::has_sandboxes_on(sql, node.id);
    return reply;
}

void forfeit_lease(store::Sql& sql, Node& node) {
    ++node.fencing_token;
    node.lost = true;
    store::put(sql, node);
    for (Sandbox& sandbox : store::sandboxes_on(sql, node.id)) {
        keep_waking_as_snapshot(sql, sandbox);
        const std::vector<Snapshot> all = store::snapshots_of(sql, sandbox.id);
        const auto last = std::ranges::find(all, SnapshotState::ready, &Snapshot::state);
        if (sandbox.spec.lifetime) sandbox.spec.lifetime->follow(sandbox.state, State::failed, sql.now());
        sandbox.before_node_lost = std::exchange(sandbox.state, State::failed);
        sandbox.note = "its worker " + node.name + " is lost: wait for that to return, or " +
                       (last == all.end() ? "delete it, since it has no snapshot"
                                          : "roll it back to its last snapshot, " + last->id.str());
        ++sandbox.lineage;
        sandbox.shown.reset();
        sandbox.updated_at = sql.now();
        store::put(sql, sandbox);
    }
}

void drain_further(store::Sql& sql, const Node& node) {
    std::int64_t moves = 0;
    for (Sandbox& sandbox : store::sandboxes_on(sql, node.id)) {
        if (sandbox.retry_at > sql.now()) continue;
        if (++moves > moves_at_once) return;
        if (!store::unfinished_operations(sql, sandbox.id).empty()) continue;
        // It has nothing to move, and can still be rolled back anywhere.
        if (sandbox.disk_lost) {
            sandbox.vm = {};
            store::put(sql, sandbox);
            continue;
        }
        const bool stops =
            !sandbox.resident() || (node.drain == DrainMode::forced && could_not_be_suspended(sql, sandbox));
        const OperationInput input{.automatic = true, .moving = true};
        if (!stops && sandbox.state == State::running) enqueue(sql, sandbox, Action::update, input);
        enqueue(sql, sandbox, stops ? Action::stop : Action::suspend, input);
        // In the same transaction, so that a request which comes meanwhile waits for it.
        if (!stops && sandbox.state == State::running) enqueue(sql, sandbox, Action::wake, input);
    }
}

}  // namespace berth::control
