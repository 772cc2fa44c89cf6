// From the initramfs to a usable root filesystem.
#pragma once

#include "guest/trust/trust.hpp"

namespace berth::guest {

/// Loads the boot modules, mounts the disk and grows its filesystem to fill it, makes it the root, and mounts the rest.
Trust boot();

/// Ends every other process, politely at first, and leaves the disk clean. The agent's children in `stop_signals` get
/// those signals first, and then systemd is halted.
void shut_down(std::map<pid_t, int> stop_signals, std::optional<pid_t> systemd);

/// To a build, /run and /etc/machine-id are parts of the disk like any other.
void uncover_disk();

}  // namespace berth::guest
