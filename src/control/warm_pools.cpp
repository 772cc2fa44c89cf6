#include "control/warm_pools.hpp"

#include "base/log.hpp"

namespace berth::control {
namespace {

/// A refill waits for this much quiet, so that a new sandbox's first command has the CPU; but no longer than
/// `patience`.
constexpr auto quiet_time = 100ms;
constexpr auto patience = 2s;
constexpr auto demand_window = 60s;

}  // namespace

PoolStatus WarmPools::status_of(const Entry& entry) {
    return {entry.pool, entry.digest, std::ssize(entry.ready), entry.warming, entry.claimed};
}

std::string WarmPools::digest_for(const WarmPool& pool) const {
    const std::string reference = pool.template_name + (pool.pinned_digest ? "@" + *pool.pinned_digest : "");
    return resolve(TemplateRef::parse(reference), context_.node.releases).digest;
}

WarmPools::Entry& WarmPools::entry_for(const WarmPool& pool) {
    for (Entry& entry : entries_) {
        if (entry.pool.org == pool.org && entry.pool.template_name == pool.template_name &&
            entry.pool.shape == pool.shape)
            return entry;
    }
    Entry& entry = entries_.emplace_back(Entry{.pool = pool});
    if (pool.id.empty())
        entry.pool = {.id = PoolId::generate(),
                      .org = pool.org,
                      .template_name = pool.template_name,
                      .shape = pool.shape,
                      .created_at = now()};
    return entry;
}

Task<> WarmPools::start(std::string default_org) {
    for (const WarmPool& pool : co_await context_.database.read(store::all_warm_pools)) entry_for(pool);
    if (context_.options.warm_pool > 0) {
        WarmPool& pool = entry_for({.org = std::move(default_org), .template_name = "base"}).pool;
        pool.target = context_.options.warm_pool;
        pool.pinned_digest.reset();
        pool.enabled = true;
    }
    for (Entry& entry : entries_) {
        try {
            entry.digest = digest_for(entry.pool);
        } catch (const Error& error) {
            log::warn(entry.pool.id.str() + " stays empty: " + error.what());
        }
    }
    context_.background.spawn("keep the warm pools filled", keep_filled());
}

std::vector<PoolStatus> WarmPools::list(const Caller& caller) const {
    std::vector<PoolStatus> pools;
    for (const Entry& entry : entries_) {
        if (entry.pool.org == caller.org) pools.push_back(status_of(entry));
    }
    return pools;
}

Task<PoolStatus> WarmPools::upsert(Caller caller, WarmPool pool) {
    if (context_.phase != Phase::ready) throw Error(Code::service_unavailable, "the server is not ready");
    context_.check_limits({pool.shape.vcpu, pool.shape.memory_mib, pool.shape.disk_mib});
    pool.org = caller.org;
    pool.template_name = canonical_template_name(pool.template_name);
    std::string digest = digest_for(pool);
    Entry& entry = entry_for(pool);
    pool.id = entry.pool.id;
    pool.created_at = entry.pool.created_at;
    co_await context_.database.write([&](store::Sql& sql) { store::put(sql, pool); });
    entry.pool = std::move(pool);
    entry.digest = std::move(digest);
    entry.retry_at = {};
    poke();
    co_return status_of(entry);
}

Task<PoolStatus> WarmPools::disable(Caller caller, PoolId id) {
    for (Entry& entry : entries_) {
        if (entry.pool.id != id || entry.pool.org != caller.org) continue;
        WarmPool pool = entry.pool;
        pool.enabled = false;
        co_await context_.database.write([&](store::Sql& sql) { store::put(sql, pool); });
        entry.pool.enabled = false;
        poke();
        co_return status_of(entry);
    }
    throw Error(Code::not_found, "there is no warm pool " + id.str());
}

void WarmPools::poke() {
    dirty_ = true;
    changed_.notify_all();
}

std::optional<VmId> WarmPools::take(const std::string& org, const std::string& digest, const Shape& shape) {
    for (Entry& entry : entries_) {
        if (!entry.pool.enabled || entry.pool.org != org || entry.digest != digest || entry.pool.shape != shape)
            continue;
        entry.recent_demand.push_back(after(demand_window));
        poke();
        if (entry.ready.empty()) continue;
        VmId vm = std::move(entry.ready.front());
        entry.ready.pop_front();
        ++entry.claimed;
        return vm;
    }
    return std::nullopt;
}

void WarmPools::forget(const VmId& vm) {
    for (Entry& entry : entries_) std::erase(entry.ready, vm);
    context_.background.spawn("remove a pooled VM", fleet_.destroy(vm));
    poke();
}

Task<> WarmPools::give_way() {
    for (Entry& entry : entries_) {
        while (!entry.ready.empty() && (drained_ || fleet_.overbooked())) {
            VmId vm = std::move(entry.ready.back());
            entry.ready.pop_back();
            co_await fleet_.destroy(std::move(vm));
        }
    }
}

ScopeExit WarmPools::live_work() {
    ++live_work_;
    return ScopeExit([this] {
        --live_work_;
        quiet_from_ = after(quiet_time);
    });
}

Task<> WarmPools::drain() {
    drained_ = true;
    poke();
    const auto settled = [this] {
        return std::ranges::all_of(entries_, [](const Entry& entry) { return entry.warming == 0; });
    };
    co_await changed_.wait_until(settled, after(10s));
    co_await give_way();
}

std::int64_t WarmPools::wanted(Entry& entry) const {
    while (!entry.recent_demand.empty() && entry.recent_demand.front() < Clock::now()) entry.recent_demand.pop_front();
    if (drained_ || !entry.pool.enabled || entry.digest.empty()) return 0;
    return std::max(entry.pool.target, std::min<std::int64_t>(std::ssize(entry.recent_demand), entry.pool.ceiling));
}

void WarmPools::adjust(Entry& entry) {
    const std::int64_t target = wanted(entry);
    while (std::ssize(entry.ready) > target) forget(VmId(entry.ready.back()));
    if (Clock::now() < entry.retry_at) return;
    for (std::int64_t started = 0; started < entry.pool.refill_per_tick; ++started) {
        if (std::ssize(entry.ready) + entry.warming >= target || entry.warming >= entry.pool.max_warming) return;
        std::optional<Reservation> memory = fleet_.reserve_spare(entry.pool.shape);
        if (!memory) return;
        const VmId vm = VmId::generate();
        fleet_.enlist(vm, {}, std::move(*memory));
        ++entry.warming;
        context_.background.spawn("warm a VM", warm(entry, vm));
    }
}

Task<> WarmPools::keep_filled() {
    while (!drained_) {
        // Memory that was freed, and demand that has passed, announce nothing.
        co_await changed_.wait_until([this] { return std::exchange(dirty_, false); }, after(1s));
        for (const Deadline limit = after(patience);
             (live_work_ > 0 || Clock::now() < quiet_from_) && Clock::now() < limit;) {
            co_await sleep_for(quiet_time / 4);
        }
        for (Entry& entry : entries_) adjust(entry);
    }
}

Task<> WarmPools::warm(Entry& entry, VmId vm) {
    // The stand-in identity takes the guest through the code that a claim will run.
    const worker::StartRequest request{vm, entry.pool.shape, {}, entry.digest, identity_of(SandboxId::generate())};
    const std::optional<Error> error = co_await attempt(worker::discard(context_.worker.start(request)));
    if (error) {
        log::warn(entry.pool.id.str() + " could not start a VM: " + error->what());
        fleet_.discharge(vm);
        entry.retry_at = after(10s);
    } else {
        entry.ready.push_back(vm);
    }
    --entry.warming;
    poke();
    co_await give_way();
}

}  // namespace berth::control
