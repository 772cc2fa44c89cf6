#include "control/storage/snapshot_repository.hpp"

#include "store/queries/cluster_queries.hpp"
#include "store/queries/object_queries.hpp"

namespace berth::control {
namespace {

constexpr std::size_t uploads_per_worker = 4;
constexpr auto closure_time = 5min;

}  // namespace

TenantPrefix SnapshotRepository::prefix_of(const std::string& org) const {
    return {"berth-" + derive_("objects").substr(0, 16) + "/" + org + "/", derive_("objects of " + org)};
}

ScopeExit SnapshotRepository::hold(const SnapshotId& id) {
    ++holds_[id].count;
    return ScopeExit([this, id] {
        if (--holds_[id].count == 0) holds_.erase(id);
    });
}

/// An upload claims before it looks for a closure, and a sweep closes before it looks for claims, so one sees the
/// other.
Task<> SnapshotRepository::claim_upload(std::string org, SnapshotId id) {
    // Durably first, so that a prefix is swept even after its organization has gone.
    if (!noted_.contains(org)) co_await context_.database.write([&](store::Sql& sql) { store::note_prefix(sql, org); });
    noted_.insert(org);
    while (context_.capabilities.peers && !holds_.at(id).claim) {
        if (!co_await claims_.await_free(closure_claim(org), context_.clock.after(closure_time)))
            throw Error(Code::service_unavailable, "the object store is being swept");
        ScopeExit claim = co_await claims_.share(upload_claims(org) + id.str());
        const std::optional<std::int64_t> sweeps = co_await context_.database.read([&](store::Sql& sql) {
            return claims_.has_row(sql, closure_claim(org)) ? std::nullopt : std::optional(store::sweeps_of(sql, org));
        });
        if (!sweeps) continue;
        holds_.at(id).claim = std::move(claim);
        holds_.at(id).sweeps = *sweeps;
    }
}

Task<ScopeExit> SnapshotRepository::await_turn(WorkerRef worker, std::string org, SnapshotId id) {
    if (!enabled()) co_return ScopeExit();
    const auto held = std::make_shared<ScopeExit>(hold(id));
    Semaphore& turns = turns_.try_emplace(worker->node_id(), uploads_per_worker).first->second;
    const auto turn = std::make_shared<ScopeExit>(co_await turns.acquire());
    co_await claim_upload(org, id);
    co_return ScopeExit([held, turn] {
        turn->run();
        held->run();
    });
}

Task<ScopeExit> SnapshotRepository::upload(WorkerRef worker, std::string org, SnapshotId id) {
    if (!enabled() || id.empty()) co_return ScopeExit();
    ScopeExit held = hold(id);
    co_await claim_upload(org, id);
    TenantPrefix prefix = prefix_of(org);
    prefix.sweeps = holds_.at(id).sweeps;
    ScopeExit left_chunks([&] { swept.erase(org); });
    co_await worker->upload_snapshot(std::move(prefix), id);
    left_chunks.dismiss();
    co_return held;
}

Task<ScopeExit> SnapshotRepository::download(WorkerRef worker, std::string org, SnapshotId id) {
    if (!enabled() || id.empty()) co_return ScopeExit();
    ScopeExit held = hold(id);
    co_await worker->download_snapshot(prefix_of(org), id);
    co_return held;
}

}  // namespace berth::control
