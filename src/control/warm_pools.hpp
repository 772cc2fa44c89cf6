// VMs that are started ahead of need. Each is handed out once, and none is ever stored: after a crash they are orphans.
#pragma once

#include <deque>

#include "control/fleet.hpp"

namespace berth::control {

struct PoolStatus {
    WarmPool pool;
    std::string digest;
    std::int64_t ready = 0;
    std::int64_t warming = 0;
    std::int64_t claimed = 0;  ///< Since the server started.
};

class WarmPools {
public:
    WarmPools(Context& context, Fleet& fleet) : context_(context), fleet_(fleet) {}

    /// Loads the pools, and keeps them filled from then on.
    Task<> start(std::string default_org);

    std::vector<PoolStatus> list(const Caller& caller) const;

    /// Replaces the pool of the same template and shape, if there is one.
    Task<PoolStatus> upsert(Caller caller, WarmPool pool);
    Task<PoolStatus> disable(Caller caller, PoolId id);

    std::optional<VmId> take(const std::string& org, const std::string& digest, const Shape& shape);
    void forget(const VmId& vm);

    /// Destroys pooled VMs until the memory promised to sandboxes is there for them.
    Task<> give_way();

    /// Refills hold back while one of these exists.
    ScopeExit live_work();

    /// Destroys every pooled VM, for good.
    Task<> drain();

private:
    struct Entry {
        WarmPool pool;
        std::string digest;
        std::deque<VmId> ready;
        std::int64_t warming = 0;
        std::int64_t claimed = 0;
        std::deque<Deadline> recent_demand;
        Deadline retry_at;
    };

    static PoolStatus status_of(const Entry& entry);
    std::string digest_for(const WarmPool& pool) const;
    Entry& entry_for(const WarmPool& pool);
    std::int64_t wanted(Entry& entry) const;
    void adjust(Entry& entry);
    void poke();
    Task<> keep_filled();
    Task<> warm(Entry& entry, VmId vm);

    Context& context_;
    Fleet& fleet_;
    std::list<Entry> entries_;
    Signal changed_;
    bool dirty_ = true;
    bool drained_ = false;
    std::int64_t live_work_ = 0;
    Deadline quiet_from_;
};

}  // namespace berth::control
