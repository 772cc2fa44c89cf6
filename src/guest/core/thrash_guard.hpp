// Calls the OOM killer for a workload that is out of memory in all but name.
//
// The kernel kills only when it can reclaim nothing. Just short of that, it drops the running programs' own code and
// reads it again, and can go on so for hours.
#pragma once

#include "guest/core/poller.hpp"

namespace berth::guest {

class ThrashGuard {
public:
    ThrashGuard(Poller& poller, const Fd& cgroup);

    /// Returns when it next needs to, which is never while the cgroup stays under its limit.
    std::optional<Deadline> tick();

private:
    struct Reading {
        std::int64_t cache_bytes = 0;
        std::int64_t major_faults = 0;
        std::int64_t reread_bytes = 0;
        std::int64_t user_micros = 0;
        std::int64_t system_micros = 0;
    };

    static bool thrashes(const Reading& before, const Reading& now);
    Reading read() const;
    void await_limit();

    Poller& poller_;
    const Fd& cgroup_;
    Fd events_;
    Fd sysrq_;
    ScopeExit watch_;
    Reading before_;
    std::optional<Deadline> due_;
};

}  // namespace berth::guest
