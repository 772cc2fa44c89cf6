#include "control/pools/warm_pools.hpp"

#include "base/log.hpp"
#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

/// A refill waits for this much quiet, so that a new sandbox's first command has the CPU; but no longer than
/// `patience`.
constexpr auto quiet_time = 100ms;
constexpr auto patience = 2s;
constexpr auto demand_window = 60s;

constexpr const char* pools_topic = "pools";

Task<> start_spare(SnapshotRepository& snapshots, WorkerRef worker, worker::StartRequest request) {
    const ScopeExit fetched = co_await snapshots.download(worker, request.release.org, request.release.disk);
    co_await worker->start(std::move(request));
}

Task<> destroy(PooledVm pooled) { co_await pooled.worker->destroy(pooled.vm); }

bool is_same_pool(const WarmPool& one, const WarmPool& other) {
    return one.org == other.org && one.template_name == other.template_name && one.shape == other.shape;
}

PlacementConstraints spare_vm_of(const WarmPool& pool, const Release& release) {
    return {.shape = pool.shape, .reads = release.disk, .spare = true};
}

}  // namespace

std::optional<PoolProblem> WarmPools::problem_of(const Entry& entry, const PoolCounts& all) const {
    const std::int64_t demand = std::min(std::ssize(entry.recent_demand), share_of(entry.pool.ceiling));
    if (!entry.pool.enabled || (all.ready >= entry.pool.target && std::ssize(entry.ready) >= demand))
        return std::nullopt;
    if (!fleet_.has_worker()) return PoolProblem{"no_worker", "no worker takes new VMs: see `berth node ls`"};
    if (entry.failure) return entry.failure;
    const PlacementConstraints spare = spare_vm_of(entry.pool, entry.release);
    if (all.warming > 0 || best_node(fleet_.known(), spare, 0)) return std::nullopt;
    const Error lack = no_room(fleet_.known(), spare);
    return PoolProblem{lack.is(Reason::disk_full) ? "disk_full" : "memory_full", lack.what()};
}

PoolStatus WarmPools::status_of(const Entry& entry) const {
    PoolCounts all{std::ssize(entry.ready), entry.warming, entry.claimed};
    for (const Replica& peer : peers_) {
        const auto found = peer.pools.find(entry.pool.id.str());
        if (found == peer.pools.end()) continue;
        all = {all.ready + found->second.ready, all.warming + found->second.warming,
               all.claimed + found->second.claimed};
    }
    return {entry.pool, entry.release.digest, all, problem_of(entry, all)};
}

std::map<std::string, PoolCounts> WarmPools::counts() const {
    std::map<std::string, PoolCounts> own;
    for (const Entry& entry : entries_)
        own[entry.pool.id.str()] = {std::ssize(entry.ready), entry.warming, entry.claimed};
    return own;
}

Task<Release> WarmPools::release_for(const WarmPool& pool) {
    return releases_.find({pool.org}, pool.template_name + (pool.pinned_digest ? "@" + *pool.pinned_digest : ""));
}

void WarmPools::switch_release(Entry& entry, Release release) {
    if (release.digest != entry.release.digest) {
        shrink(entry, 0);
        entry.failure.reset();
    }
    entry.release = std::move(release);
    entry.retry_at = {};
    poke();
}

Task<> WarmPools::follow_releases() {
    context_.changes.tell_others(pools_topic);
    return look_up_releases();
}

Task<> WarmPools::look_up_releases() {
    for (Entry& entry : entries_) {
        Release release;
        std::optional<PoolProblem> failure;
        try {
            release = co_await release_for(entry.pool);
        } catch (const Error& error) {
            outdated_ = outdated_ || store::is_outage(error);
            if (store::is_outage(error)) continue;
            if (entry.pool.enabled && !fleet_.base().digest.empty())
                log::warn(entry.pool.id.str() + " stays empty: " + error.what());
            failure = PoolProblem{"no_release", error.what()};
        }
        switch_release(entry, std::move(release));
        if (failure) entry.failure = std::move(failure);
    }
}

WarmPools::Entry& WarmPools::entry_for(const WarmPool& pool) {
    for (Entry& entry : entries_) {
        if (is_same_pool(entry.pool, pool)) return entry;
    }
    return entries_.emplace_back(Entry{.pool = pool});
}

Task<> WarmPools::load() {
    for (const WarmPool& pool : co_await context_.database.read(store::all_warm_pools)) entry_for(pool).pool = pool;
}

/// Gives it the id of the pool that it replaces.
Task<> WarmPools::save(WarmPool& pool, bool within_quota, Merge merge) {
    const ScopeExit turn = co_await saving_.acquire();
    // A single server's own view is the latest, and includes the pool of its setting, which is not stored.
    std::optional<WarmPool> current;
    for (const Entry& entry : entries_) {
        if (is_same_pool(entry.pool, pool)) current = entry.pool;
    }
    if (pool.id.empty()) {
        pool.id = PoolId::generate(context_.ids);
        pool.created_at = context_.clock.now();
    }
    co_await context_.database.write([&](store::Sql& sql) {
        Charge charged;
        for (const WarmPool& old : store::all_warm_pools(sql)) {
            if (!is_same_pool(old, pool)) continue;
            charged = old.charge();
            pool.id = old.id;
            pool.created_at = old.created_at;
            if (context_.capabilities.peers) current = old;
        }
        if (merge) merge(pool, current);
        if (within_quota) store::require_quota(sql, pool.org, pool.charge().beyond(charged));
        store::put(sql, pool);
    });
    entry_for(pool).pool = pool;
    context_.changes.tell_others(pools_topic);
}

Task<> WarmPools::start(std::string default_org, std::int64_t base_pool) {
    context_.tasks.spawn("keep the warm pools filled", keep_filled());
    co_await load();
    if (base_pool > 0) {
        WarmPool& pool = entry_for({.id = PoolId::generate(context_.ids),
                                    .org = std::move(default_org),
                                    .template_name = "base",
                                    .created_at = context_.clock.now()})
                             .pool;
        pool.target = base_pool;
        pool.pinned_digest.reset();
        pool.enabled = true;
        // Replicas have to agree on this pool. On a single server it lasts only as long as the setting.
        if (WarmPool shared = pool; context_.capabilities.peers) co_await save(shared);
    }
    co_await look_up_releases();
}

std::vector<PoolStatus> WarmPools::list(const Caller& caller) const {
    std::vector<PoolStatus> pools;
    for (const Entry& entry : entries_) {
        if (entry.pool.org == caller.org) pools.push_back(status_of(entry));
    }
    return pools;
}

Task<PoolStatus> WarmPools::upsert(Caller caller, WarmPool pool, Resources resources, Merge merge) {
    if (context_.phase.get() != Phase::ready) throw Error(Code::service_unavailable, "the server is not ready");
    limits_.check(resources);
    pool.org = caller.org;
    pool.template_name = canonical_template_name(pool.template_name);
    Release release = co_await release_for(pool);
    pool.shape = resources.over(release.shape);
    if (const auto old =
            std::ranges::find_if(entries_, [&](const Entry& entry) { return is_same_pool(entry.pool, pool); });
        old != entries_.end()) {
        pool.id = old->pool.id;
        pool.created_at = old->pool.created_at;
    }
    const std::optional<std::string> pin = pool.pinned_digest;
    co_await save(pool, true, std::move(merge));
    Entry& entry = entry_for(pool);
    if (pool.pinned_digest == pin) {
        switch_release(entry, std::move(release));
    } else {
        co_await look_up_releases();
    }
    co_return status_of(entry);
}

Task<PoolStatus> WarmPools::update(Caller caller, PoolId id, std::function<void(WarmPool&)> edit) {
    if (context_.capabilities.peers) co_await load();
    const auto entry = std::ranges::find_if(
        entries_, [&](const Entry& one) { return one.pool.id == id && one.pool.org == caller.org; });
    if (entry == entries_.end()) throw Error(Code::not_found, "there is no warm pool " + id.str());
    WarmPool pool = entry->pool;
    edit(pool);
    if (pool.pinned_digest != entry->pool.pinned_digest) co_await release_for(pool);
    const Merge merge = [&](WarmPool& fresh, const std::optional<WarmPool>& current) {
        fresh = current.value_or(fresh);
        edit(fresh);
    };
    co_await save(pool, true, merge);
    co_await look_up_releases();
    co_return status_of(*entry);
}

Task<PoolStatus> WarmPools::disable(Caller caller, PoolId id) {
    if (context_.capabilities.peers) co_await load();
    for (Entry& entry : entries_) {
        if (entry.pool.id != id || entry.pool.org != caller.org) continue;
        WarmPool pool = entry.pool;
        pool.enabled = false;
        co_await save(pool);
        poke();
        co_return status_of(entry);
    }
    throw Error(Code::not_found, "there is no warm pool " + id.str());
}

void WarmPools::poke() {
    dirty_ = true;
    changed_.notify_all();
}

std::optional<PooledVm> WarmPools::take(const std::string& org, const std::string& digest,
                                        const PlacementConstraints& constraints) {
    bool missed = false;
    for (Entry& entry : entries_) {
        if (!entry.pool.enabled || entry.pool.org != org || entry.release.digest != digest ||
            entry.pool.shape != constraints.shape)
            continue;
        entry.recent_demand.push_back(context_.clock.after(demand_window));
        poke();
        const auto found = std::ranges::find_if(
            entry.ready, [&](const PooledVm& one) { return still_suits(*one.worker, constraints); });
        missed = found == entry.ready.end();
        if (missed) continue;
        metrics_.count_pool_request(true);
        PooledVm taken = std::move(*found);
        entry.ready.erase(found);
        ++entry.claimed;
        return taken;
    }
    if (missed) metrics_.count_pool_request(false);
    return std::nullopt;
}

void WarmPools::drop(PooledVm pooled) {
    context_.tasks.spawn("remove a pooled VM", destroy(std::move(pooled)));
    poke();
}

void WarmPools::shrink(Entry& entry, std::int64_t size) {
    for (; std::ssize(entry.ready) > size; entry.ready.pop_back()) drop(entry.ready.back());
}

void WarmPools::drop_if(const std::function<bool(const PooledVm&)>& unwanted) {
    for (Entry& entry : entries_) {
        std::erase_if(entry.ready, [&](const PooledVm& pooled) {
            const bool goes = unwanted(pooled);
            if (goes) drop(pooled);
            return goes;
        });
    }
}

ScopeExit WarmPools::live_work() {
    ++live_work_;
    return ScopeExit([this] {
        --live_work_;
        quiet_from_ = context_.clock.after(quiet_time);
    });
}

Task<> WarmPools::drain() {
    drained_ = true;
    poke();
    const auto settled = [this] {
        return std::ranges::all_of(entries_, [](const Entry& entry) { return entry.warming == 0; });
    };
    co_await changed_.wait_until(settled, context_.clock.after(10s));
    std::vector<Task<>> steps;
    for (Entry& entry : entries_) {
        for (PooledVm& pooled : std::exchange(entry.ready, {})) steps.push_back(logged(destroy(std::move(pooled))));
    }
    co_await all_of(std::move(steps));
}

std::int64_t WarmPools::share_of(std::int64_t total) const {
    return (total + std::ssize(peers_)) / (std::ssize(peers_) + 1);
}

std::int64_t WarmPools::wanted(Entry& entry) const {
    while (!entry.recent_demand.empty() && entry.recent_demand.front() < context_.clock.monotonic())
        entry.recent_demand.pop_front();
    if (drained_ || !entry.pool.enabled || entry.release.digest.empty()) return 0;
    return std::max(share_of(entry.pool.target),
                    std::min<std::int64_t>(std::ssize(entry.recent_demand), share_of(entry.pool.ceiling)));
}

void WarmPools::adjust(Entry& entry) {
    const std::int64_t target = wanted(entry);
    shrink(entry, target);
    if (context_.clock.monotonic() < entry.retry_at) return;
    for (std::int64_t started = 0; started < entry.pool.refill_per_tick; ++started) {
        if (std::ssize(entry.ready) + entry.warming >= target || entry.warming >= entry.pool.max_warming) return;
        PooledVm pooled{.vm = VmId::generate(context_.ids)};
        try {
            pooled.worker = fleet_.choose(spare_vm_of(entry.pool, entry.release));
            fleet_.reserve(*pooled.worker, pooled.vm, entry.pool.shape);
        } catch (const Error&) {
            return;
        }
        ++entry.warming;
        context_.tasks.spawn("warm a VM", warm(entry, std::move(pooled)));
    }
}

Task<> WarmPools::keep_filled() {
    Changes::Watch elsewhere(context_.changes, pools_topic);
    for (std::string base_digest = fleet_.base().digest; !drained_;) {
        // Memory that was freed, and demand that has passed, announce nothing.
        co_await changed_.wait_until([this] { return std::exchange(dirty_, false); }, context_.clock.after(1s));
        for (const Deadline limit = context_.clock.after(patience);
             (live_work_ > 0 || context_.clock.monotonic() < quiet_from_) && context_.clock.monotonic() < limit;) {
            co_await sleep_for(quiet_time / 4);
        }
        const std::string base = fleet_.base().digest;
        const bool has_new_base = std::exchange(base_digest, base) != base;
        if (const bool changed = elsewhere.take(); std::exchange(outdated_, false) || changed || has_new_base) {
            outdated_ = context_.capabilities.peers && co_await attempt(load());
            co_await look_up_releases();
        }
        // A worker that has been cordoned takes no sandbox, and one with a new fencing token has destroyed its spare
        // VMs.
        drop_if([](const PooledVm& pooled) {
            const Node& row = pooled.worker->node().row;
            return !row.takes_work() || pooled.worker->fencing_token() < row.fencing_token;
        });
        for (Entry& entry : entries_) adjust(entry);
    }
}

Task<> WarmPools::warm(Entry& entry, PooledVm pooled) {
    // The stand-in identity takes the guest through the code that a claim will run.
    const worker::StartRequest request{
        pooled.vm, entry.pool.shape, {}, entry.release, identity_of(SandboxId::generate(context_.ids)), true};
    const std::optional<Error> error = co_await attempt(start_spare(snapshots_, pooled.worker, request));
    if (error) {
        log::warn(entry.pool.id.str() + " could not start a VM: " + error->what());
        entry.retry_at = context_.clock.after(10s);
    }
    if (request.release.digest == entry.release.digest) {
        entry.failure = error.transform([](const Error& cause) {
            return PoolProblem{"start_failed", "a VM did not start: " + printable(cause.what(), 1000)};
        });
    }
    error || request.release.digest != entry.release.digest ? drop(std::move(pooled))
                                                            : entry.ready.push_back(std::move(pooled));
    --entry.warming;
    poke();
}

}  // namespace berth::control
