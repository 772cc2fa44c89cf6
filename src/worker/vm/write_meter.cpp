#include "worker/vm/write_meter.hpp"

#include <algorithm>
#include <cmath>

namespace berth::worker {

std::int64_t WriteMeter::sample(std::int64_t total, Deadline time) {
    constexpr std::chrono::duration<double> half_life = 1min;
    const std::int64_t written = std::max<std::int64_t>(total - total_.value_or(total), 0);
    recent_ = (recent_ * std::exp2(-(time - sampled_at_) / half_life)) + static_cast<double>(written);
    total_ = total;
    sampled_at_ = time;
    if (written > 0) wrote_at_ = time;
    return time < wrote_at_ + 5s ? static_cast<std::int64_t>(recent_) : 0;
}

bool RoomSteps::should_hold(std::int64_t room, std::int64_t recent) {
    constexpr std::int64_t step = 64 * mib;
    const bool reached = room < next_;
    next_ = reached ? room - step : std::clamp(room - step, next_, tight_room);
    return reached && recent >= step / 2;
}

}  // namespace berth::worker
