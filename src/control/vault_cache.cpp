// A single server's own copies: uploads those from before there was a store, and evicts only what the store has.
#include "base/log.hpp"
#include "control/vault.hpp"

namespace berth::control {

void Vault::keep_cache(worker::HostWorker& worker) {
    own_worker_ = &worker;
    if (enabled()) tasks_.spawn("trim the cache of snapshots", keep_cache_small());
}

void Vault::note_listed(const std::string& org, const std::vector<SnapshotId>& kept, Timestamp listed_at) {
    std::map<SnapshotId, Timestamp>& known = uploaded_[org];
    const std::set<SnapshotId> present(kept.begin(), kept.end());
    std::erase_if(known, [&](const auto& entry) { return !present.contains(entry.first) && entry.second < listed_at; });
    for (const SnapshotId& id : kept) known.try_emplace(id, 0);
    cache_changed_ = true;
    released_.notify_all();
}

Task<> Vault::upload_missing(std::string org, std::set<SnapshotId> needed) {
    for (const SnapshotId& id : needed) {
        if (uploaded_[org].contains(id)) continue;
        const ScopeExit held = hold(id);
        const std::optional<Error> error = co_await attempt(upload(*own_worker_, org, id));
        if (error && describe(error->code()).retryable) throw Error(*error);
        if (error) log::warn(id.str() + " is not in the object store: " + error->what());
    }
}

Task<> Vault::keep_cache_small() {
    for (;; co_await sleep_for(1s)) {
        if (!co_await released_.wait_until([this] { return std::exchange(cache_changed_, false); }, after(1s)) &&
            !own_worker_->disk_is_full())
            continue;
        co_await logged(trim_cache());
    }
}

Task<> Vault::trim_cache() {
    const std::map<SnapshotId, std::int64_t> sizes = co_await own_worker_->snapshot_sizes();
    std::multimap<Timestamp, SnapshotId> by_use;
    std::int64_t total = 0;
    for (const auto& [org, known] : uploaded_) {
        for (const auto& [id, used_at] : known) {
            if (!sizes.contains(id)) continue;
            total += sizes.at(id);
            by_use.emplace(used_at, id);
        }
    }
    for (const auto& [used_at, id] : by_use) {
        if (total <= options_.cache_bytes && !own_worker_->disk_is_full()) break;
        if (holds_.contains(id)) continue;
        const ScopeExit held = hold(id);
        const ScopeExit turn = co_await holds_.at(id).transfer.acquire();
        if (holds_.at(id).count > 1) continue;
        co_await own_worker_->evict_snapshot(id);
        total -= sizes.at(id);
    }
}

}  // namespace berth::control
