// What must differ between clones of one snapshot: the clock, the random state, the host name, the machine id and
// the boot id.
#pragma once

#include "base/fs/fd.hpp"
#include "channel/messages.hpp"

namespace berth::guest {

/// /etc/hostname and /etc/machine-id are mounted from memory, so a new identity needs no disk, not even a full one.
class IdentityFiles {
public:
    IdentityFiles();

    /// Call it after the kernel has been reseeded. Returns whether it is another machine now.
    bool assume(const channel::Identity& identity);

private:
    Fd hostname_;
    Fd machine_id_;
    Fd boot_id_;
    std::string assumed_;  ///< The machine id.
    std::string boot_;     ///< Random, and the same in all clones.
};

/// Puts this machine's boot id over the kernel's, in a new /proc.
void mount_boot_id();

void set_clock(Timestamp time);

class RandomPool {
public:
    RandomPool();

    /// Mixes in `entropy`, and makes the kernel's generator use it at once.
    void reseed(std::string_view entropy) const;

private:
    Fd device_;
};

}  // namespace berth::guest
