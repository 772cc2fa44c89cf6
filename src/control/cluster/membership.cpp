#include "control/cluster/membership.hpp"

#include "base/log.hpp"
#include "control/cluster/leases.hpp"

namespace berth::control {

Membership::Membership(Context& context, std::string address, Millis lease)
    : context_(context), own_{.address = std::move(address), .lease = replica_lease(lease)} {}

Task<> Membership::enter() {
    const Deadline asked_at = Clock::now();
    co_await context_.database.write([&](store::Sql& sql) {
        if (store::has_lodgers(sql, std::string(local_node)))
            throw Error(
                Code::failed_precondition,
                "the database has sandboxes whose disks are on a single server: suspend or delete them there first");
        store::add_replica(sql, own_);
    });
    context_.claims.tenure = {own_.number, asked_at + own_.lease};
    context_.database.set_guard([this, number = own_.number](store::Sql& sql) {
        if (store::is_member(sql, number)) return;
        if (left_) throw Error(Code::service_unavailable, "the server is shutting down");
        log::error("this replica has lost its lease, or a newer one has migrated the database, so it ends");
        std::_Exit(1);
    });
}

Task<> Membership::leave() {
    left_ = true;
    context_.claims.tenure.until = {};
    co_await context_.database.write([&](store::Sql& sql) { store::retire_replica(sql, own_.number); });
}

Task<Membership::View> Membership::tick(std::map<std::string, PoolCounts> pools) {
    const Deadline asked_at = Clock::now();
    ++own_.beats;
    own_.pools = std::move(pools);
    View view = co_await context_.database.write([&](store::Sql& sql) {
        store::update_replica(sql, own_);
        return View{store::all_replicas(sql), store::all_nodes(sql)};
    });
    if (!left_) context_.claims.tenure.until = asked_at + own_.lease;
    // For more than that, the database may have been away, and then nobody could renew anything.
    const auto passed = std::chrono::floor<Millis>(Clock::now() - looked_at_);
    looked_at_ = Clock::now();
    co_await expire(view, std::min(passed, 2 * interval()));
    co_return view;
}

Task<> Membership::expire(View& view, Millis watched) {
    std::map<std::string, Vigil> kept;
    const auto is_over = [&](const std::string& name, std::int64_t beats, Millis lease) {
        return (kept[name] = vigils_[name]).has_expired(beats, lease, watched);
    };
    std::map<std::string, std::int64_t> silent;
    for (const Replica& replica : view.replicas) {
        if (const std::string name = std::to_string(replica.number); is_over(name, replica.beats, replica.lease))
            silent[name] = replica.beats;
    }
    for (const Node& node : view.nodes) {
        if (!node.lost && is_over(node.id, node.beats, node.lease)) silent[node.id] = node.beats;
    }
    vigils_ = std::move(kept);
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
            forfeit_lease(sql, node, view.changed);
        }
        view.replicas = store::all_replicas(sql);
        view.nodes = store::all_nodes(sql);
    });
}

}  // namespace berth::control
