// The last hour of the guest's use of CPU, memory and disk. An idle guest takes no samples, and so never wakes for it.
#pragma once

#include <deque>

#include "model/stats.hpp"

namespace berth::guest {

class UsageLog {
public:
    /// Returns when it next needs to.
    std::optional<Deadline> tick(bool idle);

    /// With one of this moment.
    std::vector<UsageSample> report();

    /// What a template used to boot and warm up is no sandbox's.
    void note_snapshot();
    void clear() { samples_.clear(); }

private:
    std::int64_t cpu_share();
    void sample();

    std::deque<UsageSample> samples_;
    std::optional<Deadline> due_;
    bool was_saved_ = false;
    std::int64_t all_ticks_ = 0;
    std::int64_t idle_ticks_ = 0;
};

}  // namespace berth::guest
