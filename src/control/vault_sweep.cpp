// Removes from the object store what no row names.
#include "base/log.hpp"
#include "control/vault.hpp"
#include "storage/objects/snapshot_store.hpp"
#include "store/cluster_queries.hpp"
#include "store/object_queries.hpp"

namespace berth::control {
namespace {

/// How long new uploads are held back for those under way to end.
constexpr auto clearing_time = 30s;

}  // namespace

Task<> Vault::keep_in_step() {
    for (;; co_await sleep_for(options_.sweep_interval)) {
        std::vector<std::string> orgs;
        try {
            orgs = co_await database_.read(store::orgs_with_shelves);
        } catch (const Error& error) {
            log::error(error.what());
        }
        for (const std::string& org : orgs) co_await logged(reconcile(org));
    }
}

Task<> Vault::reconcile(std::string org) {
    const std::optional<ScopeExit> alone = co_await claims_.take("sweep " + org);
    if (!alone) co_return;
    // In this order: what is listed was uploaded earlier, and so is still held, or else is named by a row by now.
    const Timestamp listed_at = now();
    const Shelf shelf = shelf_of(org);
    std::vector<SnapshotId> listed = co_await sweeping_.run([&] { return objects().list(shelf); });
    std::vector<SnapshotId> unwanted = listed;
    std::erase_if(unwanted, [&](const SnapshotId& id) { return holds_.contains(id); });
    // As a write, so that it comes after any commit that is under way.
    store::NamedSnapshots named = co_await database_.write(
        [&](store::Sql& sql) {
            store::NamedSnapshots found = store::snapshots_named_by(sql, org);
            for (const std::string& id : store::claims_below(sql, upload_claims(org)))
                found.spared.insert(SnapshotId::parse(id));
            return found;
        },
        store::Commit::relaxed);
    std::erase_if(unwanted, [&](const SnapshotId& id) {
        return named.needed.contains(id) || named.spared.contains(id) || holds_.contains(id);
    });
    if (own_worker_ != nullptr) {
        const std::set<SnapshotId> going(unwanted.begin(), unwanted.end());
        std::erase_if(listed, [&](const SnapshotId& id) { return going.contains(id); });
        note_listed(org, listed, listed_at);
        co_await upload_missing(org, named.needed);
    }

    if (!swept_.insert(org).second && unwanted.empty()) co_return;
    ScopeExit again([&] { swept_.erase(org); });
    if (claims_.shared() ? co_await collect_shared(org, std::move(unwanted), std::move(named.needed))
                         : co_await sweeping_.run([&] { return objects().collect(shelf, unwanted); }))
        again.dismiss();
}

Task<bool> Vault::collect_shared(std::string org, std::vector<SnapshotId> unwanted, std::set<SnapshotId> settled) {
    const Shelf shelf = shelf_of(org);
    auto survey = co_await sweeping_.run([&] { return objects().survey(shelf, unwanted, std::move(settled)); });
    if (survey.garbage.empty()) co_return true;
    const ScopeExit closed = co_await claims_.share(closure_claim(org));
    const Deadline deadline = after(clearing_time);
    for (const std::string& id : co_await database_.write([&](store::Sql& sql) {
             store::count_sweep(sql, org);
             return store::claims_below(sql, upload_claims(org));
         })) {
        if (!co_await claims_.await_free(upload_claims(org) + id, deadline)) co_return false;
    }
    // The closure is certain only for as long as this replica's lease is.
    co_return co_await sweeping_.run(
        [&, until = claims_.tenure.until] { return objects().remove_garbage(shelf, std::move(survey), until); });
}

}  // namespace berth::control
