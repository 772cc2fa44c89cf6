#include "control/cluster/leases.hpp"

#include "control/grants.hpp"
#include "control/operations.hpp"

namespace berth::control {
namespace {

constexpr std::int64_t moves_at_once = 8;

/// They travel in one message. A VM whose grant does not fit stays cut off until an inspection gives it one.
constexpr std::size_t max_grants = 8 * mib;

std::optional<Grant> grant_on_return(store::Sql& sql, const Sandbox& sandbox, std::size_t& room) {
    if (!sandbox.resident()) return std::nullopt;
    // The VM that is to replace it may have a network already.
    const std::vector<Operation> queue = store::unfinished_operations(sql, sandbox.id);
    if (room == 0 || (!queue.empty() && queue[0].action == Action::rollback && queue[0].started_at)) return Grant();
    Grant grant = grant_of(sql, sandbox);
    room -= std::min(room, encode(grant).size());
    return room == 0 ? Grant() : std::move(grant);
}

std::vector<cluster::Order> orders_for(store::Sql& sql, const Node& node, const cluster::Holdings& holdings,
                                       std::vector<Sandbox>& changed) {
    const std::set<VmId> alive(holdings.alive.begin(), holdings.alive.end());
    const std::set<VmId> disks(holdings.disks.begin(), holdings.disks.end());
    std::vector<cluster::Order> orders;
    std::size_t room = max_grants;
    for (Sandbox& sandbox : store::sandboxes_on(sql, node.id)) {
        const std::string before = encode(sandbox);
        if (const std::optional<State> was = std::exchange(sandbox.stranded, std::nullopt)) {
            sandbox.state = *was;
            sandbox.note = sandbox.resident() ? "" : "its worker was lost, and has returned";
            sandbox.updated_at = now();
            // As after a wake. An overdue idle action would meet the requests that have waited for it.
            if (*was == State::running) sandbox.activity.note(Activity::command, now());
        }
        if (!disks.contains(sandbox.vm) && sandbox.state != State::failed) {
            sandbox.lose_memory(State::failed,
                                "its disk is no longer on its worker: roll it back to one of its snapshots");
        } else if (sandbox.resident() && !alive.contains(sandbox.vm)) {
            sandbox.lose_memory(State::stopped, "its VM ended while its worker was away, as in a host reboot");
        }
        orders.push_back({sandbox.vm, grant_on_return(sql, sandbox, room), sandbox.state == State::paused,
                          worker::memory_cost(sandbox.shape, sandbox.placement)});
        if (encode(sandbox) == before) continue;
        store::put(sql, sandbox);
        changed.push_back(std::move(sandbox));
    }
    return orders;
}

/// What it last woke from is still in the object store, and may be newer than any of its snapshots.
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
               last.failure->reason != "object_store_unavailable";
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
                                std::vector<Sandbox>& changed) {
    cluster::RenewReply reply{.lease = node.lease, .roster = {store::newest_replica(sql), store::all_replicas(sql)}};
    for (Replica& member : reply.roster.members) member.pools.clear();
    reply.epoch = node.epoch;
    // With holdings too, which must not be older than what another request has begun.
    if (node.epoch != request.epoch || (node.lost && !request.holdings)) return reply;
    if (request.holdings) {
        ++node.epoch;
        node.lost = false;
        reply.orders = orders_for(sql, node, *request.holdings, changed);
    }
    ++node.beats;
    node.seen_at = now();
    node.leaving = request.leaving;
    node.name = printable(request.name, 100);
    node.version = printable(request.version, 100);
    if (!request.base_digest.empty()) {
        node.base_digest = printable(request.base_digest, 100);
        node.base_built_at = std::clamp<Timestamp>(request.base_built_at, 0, now());
    }
    store::put(sql, node);
    reply.granted = true;
    reply.epoch = node.epoch;
    reply.vacated = node.leaving && !store::has_lodgers(sql, node.id);
    return reply;
}

void forfeit_lease(store::Sql& sql, Node& node, std::vector<Sandbox>& changed) {
    ++node.epoch;
    node.lost = true;
    store::put(sql, node);
    for (Sandbox& sandbox : store::sandboxes_on(sql, node.id)) {
        keep_waking_as_snapshot(sql, sandbox);
        const std::vector<Snapshot> all = store::snapshots_of(sql, sandbox.id);
        const auto last = std::ranges::find(all, SnapshotState::ready, &Snapshot::state);
        if (sandbox.spec.lifetime) sandbox.spec.lifetime->follow(sandbox.state, State::failed, now());
        sandbox.stranded = std::exchange(sandbox.state, State::failed);
        sandbox.note = "its worker " + node.name + " is lost: wait for that to return, or " +
                       (last == all.end() ? "delete it, since it has no snapshot"
                                          : "roll it back to its last snapshot, " + last->id.str());
        ++sandbox.lineage;
        sandbox.shown.reset();
        sandbox.updated_at = now();
        store::put(sql, sandbox);
        changed.push_back(std::move(sandbox));
    }
}

void drain_further(store::Sql& sql, const Node& node, std::vector<Sandbox>& changed) {
    std::int64_t moves = 0;
    for (Sandbox& sandbox : store::sandboxes_on(sql, node.id)) {
        if (sandbox.retry_at > now()) continue;
        if (++moves > moves_at_once) return;
        if (!store::unfinished_operations(sql, sandbox.id).empty()) continue;
        const bool stops =
            !sandbox.resident() || (node.drain == DrainMode::forced && could_not_be_suspended(sql, sandbox));
        const OperationInput input{.automatic = true, .moving = true};
        enqueue(sql, sandbox, stops ? Action::stop : Action::suspend, input);
        // In the same transaction, so that a request which comes meanwhile waits for it.
        if (!stops && sandbox.state == State::running) enqueue(sql, sandbox, Action::wake, input);
        changed.push_back(std::move(sandbox));
    }
}

}  // namespace berth::control
