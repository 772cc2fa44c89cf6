#include "control/vault.hpp"

#include "store/cluster_queries.hpp"
#include "store/object_queries.hpp"

namespace berth::control {
namespace {

constexpr std::size_t uploads_per_worker = 4;
constexpr auto closure_time = 5min;

}  // namespace

void Vault::start() {
    if (enabled()) tasks_.spawn("keep the object store in step", keep_in_step());
}

ScopeExit Vault::hold(const SnapshotId& id) {
    ++holds_[id].count;
    return ScopeExit([this, id] {
        if (--holds_[id].count == 0) holds_.erase(id);
        cache_changed_ = true;
        released_.notify_all();
    });
}

/// An upload claims before it looks for a closure, and a sweep closes before it looks for claims, so one sees the
/// other.
Task<> Vault::enter_shelf(std::string org, SnapshotId id) {
    // Durably first, so that a shelf is swept even after its organization has gone.
    if (!noted_.contains(org)) co_await database_.write([&](store::Sql& sql) { store::note_shelf(sql, org); });
    noted_.insert(org);
    while (claims_.shared() && !holds_.at(id).claim) {
        if (!co_await claims_.await_free(closure_claim(org), after(closure_time)))
            throw Error(Code::service_unavailable, "the object store is being swept");
        ScopeExit claim = co_await claims_.share(upload_claims(org) + id.str());
        const std::optional<std::int64_t> sweeps = co_await database_.read([&](store::Sql& sql) {
            return store::is_claimed(sql, closure_claim(org)) ? std::nullopt
                                                              : std::optional(store::sweeps_of(sql, org));
        });
        if (!sweeps) continue;
        holds_.at(id).claim = std::move(claim);
        holds_.at(id).sweeps = *sweeps;
    }
}

Task<> Vault::upload(worker::Worker& worker, std::string org, SnapshotId id) {
    co_await enter_shelf(org, id);
    Shelf shelf = shelf_of(org);
    shelf.sweeps = holds_.at(id).sweeps;
    if (const std::optional<Error> error = co_await attempt(worker.upload_snapshot(std::move(shelf), id))) {
        swept_.erase(org);
        throw Error(*error);
    }
    if (own_worker_ != nullptr) uploaded_[org][id] = now();
}

Task<ScopeExit> Vault::await_turn(Site site, std::string org, SnapshotId id) {
    if (!enabled()) co_return ScopeExit();
    // An earlier attempt may have uploaded one of this id.
    uploaded_[org].erase(id);
    const auto held = std::make_shared<ScopeExit>(hold(id));
    Semaphore& turns = turns_.try_emplace(site.node->placement.node_id, uploads_per_worker).first->second;
    const auto turn = std::make_shared<ScopeExit>(co_await turns.acquire());
    (co_await holds_.at(id).transfer.acquire()).run();
    co_await enter_shelf(org, id);
    co_return ScopeExit([held, turn] {
        turn->run();
        held->run();
    });
}

Task<ScopeExit> Vault::deposit(Site site, std::string org, SnapshotId id) {
    if (!enabled() || id.empty()) co_return ScopeExit();
    ScopeExit held = hold(id);
    co_await upload(*site.worker, std::move(org), std::move(id));
    co_return held;
}

Task<ScopeExit> Vault::borrow(Site site, std::string org, SnapshotId id) {
    if (!enabled() || id.empty()) co_return ScopeExit();
    ScopeExit held = hold(id);
    // Other workers keep their own transfers apart.
    ScopeExit turn;
    if (own_worker_ != nullptr) turn = co_await holds_.at(id).transfer.acquire();
    co_await site->download_snapshot(shelf_of(org), id);
    if (uploaded_[org].contains(id)) uploaded_[org][id] = now();
    co_return held;
}

}  // namespace berth::control
