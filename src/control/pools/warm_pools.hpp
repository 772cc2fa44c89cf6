// VMs that are started ahead of need. Each is handed out once, and none is ever stored: after a crash they are orphans.
#pragma once

#include <deque>

#include "control/core/limits.hpp"
#include "control/storage/releases.hpp"
#include "control/storage/snapshot_repository.hpp"
#include "control/telemetry/metrics.hpp"

namespace berth::control {

/// Why a pool has fewer VMs than it should.
struct PoolProblem {
    std::string reason;  ///< `memory_full`, `disk_full`, `no_worker`, `no_release` or `start_failed`.
    std::string message;
};

struct PoolStatus {
    WarmPool pool;
    std::string digest;
    PoolCounts counts;
    std::optional<PoolProblem> problem;
};

struct PooledVm {
    WorkerRef worker;
    VmId vm;
};

class WarmPools {
public:
    WarmPools(Context& context, const Limits& limits, Fleet& fleet, Releases& releases, SnapshotRepository& snapshots,
              Metrics& metrics)
        : context_(context),
          limits_(limits),
          fleet_(fleet),
          releases_(releases),
          snapshots_(snapshots),
          metrics_(metrics) {}

    /// Loads the pools, and keeps them filled from then on. `base_pool` is the setting for the first organization's.
    Task<> start(std::string default_org, std::int64_t base_pool);

    /// Each replica keeps its share of a pool, rounded up.
    void set_peers(std::vector<Replica> peers) { peers_ = std::move(peers); }

    std::vector<PoolStatus> list(const Caller& caller) const;

    /// Runs within the write, with the pool that is about to be replaced, if there is one. It may throw.
    using Merge = std::function<void(WarmPool& fresh, const std::optional<WarmPool>& current)>;

    /// Replaces the pool of the same template and shape, if there is one.
    Task<PoolStatus> upsert(Caller caller, WarmPool pool, Resources resources, Merge merge);

    /// What `edit` does not touch stays as it is.
    Task<PoolStatus> update(Caller caller, PoolId id, std::function<void(WarmPool&)> edit);
    Task<PoolStatus> disable(Caller caller, PoolId id);

    /// Call it when a template's releases or tags have changed.
    Task<> follow_releases();

    std::optional<PooledVm> take(const std::string& org, const std::string& digest,
                                 const PlacementConstraints& constraints);

    void drop_if(const std::function<bool(const PooledVm&)>& unwanted);

    /// This process's own.
    std::map<std::string, PoolCounts> counts() const;

    /// Refills hold back while one of these exists.
    ScopeExit live_work();

    /// Destroys every pooled VM, for good.
    Task<> drain();

private:
    struct Entry {
        WarmPool pool;
        Release release;
        std::deque<PooledVm> ready;
        std::int64_t warming = 0;
        std::int64_t claimed = 0;
        std::deque<Deadline> recent_demand;
        Deadline retry_at;
        std::optional<PoolProblem> failure;  ///< Of the last look for its release, or of the last start.
    };

    PoolStatus status_of(const Entry& entry) const;
    std::optional<PoolProblem> problem_of(const Entry& entry, const PoolCounts& all) const;
    Task<> load();
    Task<> look_up_releases();
    Task<> save(WarmPool& pool, bool within_quota = false, Merge merge = {});
    void drop(PooledVm pooled);
    void shrink(Entry& entry, std::int64_t size);
    Task<Release> release_for(const WarmPool& pool);
    void switch_release(Entry& entry, Release release);
    Entry& entry_for(const WarmPool& pool);
    std::int64_t wanted(Entry& entry) const;
    std::int64_t share_of(std::int64_t total) const;
    void adjust(Entry& entry);
    void poke();
    Task<> keep_filled();
    Task<> warm(Entry& entry, PooledVm pooled);

    Context& context_;
    const Limits& limits_;
    Fleet& fleet_;
    Releases& releases_;
    SnapshotRepository& snapshots_;
    Metrics& metrics_;
    std::vector<Replica> peers_;
    std::list<Entry> entries_;
    Semaphore saving_{1};
    Signal changed_;
    bool outdated_ = false;  ///< Another replica has changed something, or the database was away.
    bool dirty_ = true;
    bool drained_ = false;
    std::int64_t live_work_ = 0;
    Deadline quiet_from_;
};

}  // namespace berth::control
