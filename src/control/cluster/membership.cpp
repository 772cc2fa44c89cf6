#include "control/cluster/membership.hpp"

#include "base/log.hpp"
#include "control/cluster/leases.hpp"

namespace berth::control {

Membership::Membership(Context& context, cluster::ReplicaLease& lease, std::string address, Millis term)
    : context_(context), lease_(lease), own_{.address = std::move(address), .lease = replica_lease_time(term)} {}

Task<> Membership::enter(std::function<void()> on_eviction) {
    const Deadline asked_at = context_.clock.monotonic();
    co_await context_.database.write([&](store::Sql& sql) {
        if (store::has_sandboxes_on(sql, std::string(local_node)))
            throw Error(
                Code::failed_precondition,
                "the database has sandboxes whose disks are on a single server: suspend or delete them there first");
        store::erase_node(sql, std::string(local_node));
        store::add_replica(sql, own_);
    });
    lease_ = {own_.number, asked_at + own_.lease};
    context_.database.set_guard([this, number = own_.number, on_eviction](store::Sql& sql) {
        if (store::is_member(sql, number)) return;
        if (left_) throw Error(Code::service_unavailable, "the server is shutting down");
        log::error("this replica has lost its lease, or a newer one has migrated the database, so it ends");
        on_eviction();
        throw Error(Code::service_unavailable, "this replica has lost its lease");
    });
}

Task<> Membership::leave() {
    left_ = true;
    lease_.until = {};
    co_await context_.database.write([&](store::Sql& sql) { store::retire_replica(sql, own_.number); });
}

Task<Membership::View> Membership::tick(std::map<std::string, PoolCounts> pools) {
    const Deadline asked_at = context_.clock.monotonic();
    ++own_.beats;
    own_.pools = std::move(pools);
    View view = co_await context_.database.write_ahead([&](store::Sql& sql) {
        store::update_replica(sql, own_);
        return View{store::all_replicas(sql), store::all_nodes(sql)};
    });
    if (!left_) lease_.until = asked_at + own_.lease;
    // Only two intervals count as watched: for any longer time the database may have been away, and then nobody could
    // renew.
    const auto passed = std::chrono::floor<Millis>(context_.clock.monotonic() - looked_at_);
    looked_at_ = context_.clock.monotonic();
    co_await expire(view, std::min(passed, 2 * interval()));
    co_return view;
}

Task<> Membership::expire(View& view, Millis watched) {
    std::map<std::string, FailureDetector> kept;
    const auto is_over = [&](const std::string& name, std::int64_t beats, Millis lease) {
        return (kept[name] = detectors_[name]).has_expired(beats, lease, watched);
    };
    std::map<std::string, std::int64_t> silent;
    for (const Replica& replica : view.replicas) {
        if (const std::string name = std::to_string(replica.number); is_over(name, replica.beats, replica.lease))
            silent[name] = replica.beats;
    }
    for (const Node& node : view.nodes) {
        if (!node.lost && is_over(node.id, node.beats, node.lease)) silent[node.id] = node.beats;
    }
    detectors_ = std::move(kept);
    if (silent.empty()) co_return;

    const auto is_still_silent = [&](const std::string& name, std::int64_t beats) {
        return silent.contains(name) && silent.at(name) == beats;
    };
    co_await context_.database.write([&](store::Sql& sql) {
        for (const Replica& replica : store::all_replicas(sql)) {
            if (!is_still_silent(std::to_string(replica.number), replica.beats)) continue;
            log::warn("the replica at " + replica.address + " has lost its lease");
            store::retire_replica(sql, replica.number);
        }
        for (Node& node : store::all_nodes(sql)) {
            if (node.lost || !is_still_silent(node.id, node.beats)) continue;
            log::warn("the worker " + node.name + " is lost");
            forfeit_lease(sql, node);
        }
        view.replicas = store::all_replicas(sql);
        view.nodes = store::all_nodes(sql);
    });
}

}  // namespace berth::control
