// VMs that are started ahead of need. Each is handed out once, and none is ever stored: after a crash they are orphans.
#pragma once

#include <deque>

#include "control/context.hpp"

namespace berth::control {

struct PoolStatus {
    WarmPool pool;
    std::string digest;
    PoolCounts counts;
};

struct PooledVm {
    Site site;
    VmId vm;
};

class WarmPools {
public:
    explicit WarmPools(Context& context) : context_(context), fleet_(context.fleet) {}

    /// Loads the pools, and keeps them filled from then on.
    Task<> start(std::string default_org);

    std::vector<PoolStatus> list(const Caller& caller) const;

    /// Replaces the pool of the same template and shape, if there is one.
    Task<PoolStatus> upsert(Caller caller, WarmPool pool, Resources resources);
    Task<PoolStatus> disable(Caller caller, PoolId id);

    /// Call it when a template's releases or tags have changed.
    Task<> follow_releases();

    std::optional<PooledVm> take(const std::string& org, const std::string& digest, const Wishes& wishes);

    /// Returns how many it has dropped.
    std::size_t drop_if(const std::function<bool(const Site&, const VmId&)>& unwanted);

    /// This process's own.
    std::map<std::string, PoolCounts> counts() const;

    /// Destroys pooled VMs until the memory promised to sandboxes is there for them.
    Task<> give_way();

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
    };

    PoolStatus status_of(const Entry& entry) const;
    Task<> load();
    Task<> look_up_releases();
    Task<> save(WarmPool& pool, bool within_quota = false);
    void drop(PooledVm pooled);
    void shrink(Entry& entry, std::int64_t size);
    Task<Release> release_for(const WarmPool& pool);
    void switch_release(Entry& entry, Release release);
    Entry& entry_for(const WarmPool& pool);
    std::int64_t wanted(Entry& entry) const;
    void adjust(Entry& entry);
    void poke();
    Task<> keep_filled();
    Task<> warm(Entry& entry, PooledVm pooled);

    Context& context_;
    Fleet& fleet_;
    std::list<Entry> entries_;
    Signal changed_;
    bool outdated_ = false;  ///< Another replica has changed something, or the database was away.
    bool dirty_ = true;
    bool drained_ = false;
    std::int64_t live_work_ = 0;
    Deadline quiet_from_;
};

}  // namespace berth::control
