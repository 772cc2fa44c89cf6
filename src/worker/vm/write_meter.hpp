// Which guests have to wait when the storage pool is nearly full and cannot grow. Each time that its room shrinks by a
// step, the guest that has lately written most is held, so that the rest of the room serves the others.
#pragma once

#include "base/fs/files.hpp"
#include "base/time.hpp"

namespace berth::worker {

constexpr std::int64_t metered_room = 2 * gib;    ///< With less than this, writes are measured.
constexpr std::int64_t tight_room = 512 * mib;    ///< The first step.
constexpr std::int64_t release_room = 640 * mib;  ///< Those that are held go on once there is this much.

class WriteMeter {
public:
    /// `total` is all that the VMM has written. Returns how much of that was lately, or 0 if it has stopped writing.
    std::int64_t sample(std::int64_t total, Deadline time);

    /// What the VMM has written since the last sample was not the guest's doing, or was long ago.
    void skip() { total_.reset(); }

private:
    std::optional<std::int64_t> total_;
    Deadline sampled_at_;
    Deadline wrote_at_;
    double recent_ = 0;
};

class RoomSteps {
public:
    /// Whether to hold the largest writer, which has lately written `recent` bytes.
    bool should_hold(std::int64_t room, std::int64_t recent);

private:
    std::int64_t next_ = tight_room;
};

}  // namespace berth::worker
