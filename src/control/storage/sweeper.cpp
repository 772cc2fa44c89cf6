#include "control/storage/sweeper.hpp"

#include "base/log.hpp"
#include "store/queries/cluster_queries.hpp"
#include "store/queries/object_queries.hpp"

namespace berth::control {
namespace {

/// How long new uploads are held back for those under way to end.
constexpr auto clearing_time = 30s;

/// A row names the snapshot already, so nothing has to hold it afterwards.
Task<> upload_alone(SnapshotRepository& repository, WorkerRef worker, std::string org, SnapshotId id) {
    const ScopeExit held = co_await repository.upload(std::move(worker), std::move(org), std::move(id));
}

}  // namespace

void Sweeper::start() {
    if (repository_.enabled()) context_.tasks.spawn("keep the object store in step", keep_sweeping());
}

Task<> Sweeper::keep_sweeping() {
    for (;; co_await sleep_for(interval_)) co_await logged(sweep_all());
}

Task<> Sweeper::sweep_all() {
    for (const std::string& org : co_await context_.database.read(store::orgs_with_objects))
        co_await logged(sweep(org));
}

Task<std::set<SnapshotId>> Sweeper::list(std::string org) {
    co_return co_await sweeping_.run([this, prefix = repository_.prefix_of(org)] {
        const std::vector<SnapshotId> ids = repository_.objects().list(prefix);
        return std::set(ids.begin(), ids.end());
    });
}

Task<> Sweeper::sweep(std::string org) {
    const std::optional<ScopeExit> alone = co_await claims_.take("sweep " + org);
    if (!alone) co_return;
    // In this order: what is listed was uploaded earlier, and so is still held, or else is named by a row by now.
    const std::set<SnapshotId> listed = co_await list(org);
    std::vector<SnapshotId> unwanted(listed.begin(), listed.end());
    std::erase_if(unwanted, [&](const SnapshotId& id) { return repository_.is_held(id); });
    co_await context_.database.await_writes();
    store::NamedSnapshots named = co_await context_.database.read([&](store::Sql& sql) {
        store::NamedSnapshots found = store::snapshots_named_by(sql, org);
        for (const std::string& id : store::claims_below(sql, SnapshotRepository::upload_claims(org)))
            found.being_taken.insert(SnapshotId::parse(id));
        return found;
    });
    std::erase_if(unwanted, [&](const SnapshotId& id) {
        return named.needed.contains(id) || named.being_taken.contains(id) || named.woken_from.contains(id) ||
               repository_.is_held(id);
    });
    for (const WorkerRef& holder : fleet_.holders_of_originals()) co_await back_up(holder, org, named.needed, listed);

    if (!repository_.swept.insert(org).second && unwanted.empty()) co_return;
    ScopeExit again([&] { repository_.swept.erase(org); });
    const auto collect = [&, prefix = repository_.prefix_of(org)] {
        return repository_.objects().collect(prefix, unwanted);
    };
    if (context_.capabilities.peers ? co_await collect_among_peers(org, unwanted, std::move(named.needed))
                                    : co_await sweeping_.run(collect))
        again.dismiss();
}

/// Tells the worker what it may evict, and uploads the rest, such as what it had before there was a store.
Task<> Sweeper::back_up(WorkerRef holder, std::string org, const std::set<SnapshotId>& needed,
                        std::set<SnapshotId> listed) {
    // The rows were read after the list was made, so some may name a later upload.
    if (!std::ranges::includes(listed, needed)) listed = co_await list(org);
    cluster::StoredSnapshots stored;
    for (const SnapshotId& id : needed) (listed.contains(id) ? stored.present : stored.missing).push_back(id);
    if (holder->node().connection) holder->node().connection->notify(cluster::to_worker::stored_snapshots, stored);
    for (const SnapshotId& id : stored.missing) {
        const std::optional<Error> error =
            co_await attempt(upload_alone(repository_, fleet_.worker_on(holder->node_id()), org, id));
        if (error && describe(error->code()).retryable) throw Error(*error);
        if (error) log::warn(id.str() + " is not in the object store: " + error->what());
    }
}

Task<bool> Sweeper::collect_among_peers(std::string org, std::vector<SnapshotId> unwanted,
                                        std::set<SnapshotId> settled) {
    storage::SnapshotCatalog& objects = repository_.objects();
    const TenantPrefix prefix = repository_.prefix_of(org);
    const std::string uploads = SnapshotRepository::upload_claims(org);
    auto survey = co_await sweeping_.run([&] { return objects.survey(prefix, unwanted, std::move(settled)); });
    if (survey.garbage.empty()) co_return true;
    const ScopeExit closed = co_await claims_.share(SnapshotRepository::closure_claim(org));
    const Deadline deadline = context_.clock.after(clearing_time);
    for (const std::string& id : co_await context_.database.write([&](store::Sql& sql) {
             store::count_sweep(sql, org);
             return store::claims_below(sql, uploads);
         })) {
        if (!co_await claims_.await_free(uploads + id, deadline)) co_return false;
    }
    // The closure is certain only for as long as this replica's lease is.
    co_return co_await sweeping_.run(
        [&, until = claims_.certain_until()] { return objects.remove_garbage(prefix, std::move(survey), until); });
}

}  // namespace berth::control
