// From the initramfs to a usable root filesystem.
#pragma once

#include "guest/core/trust.hpp"

namespace berth::guest {

/// Loads the boot modules, mounts the disk and grows its filesystem to fill it, makes it the root, and mounts the rest.
Trust boot();

/// Ends every other process, politely at first, and leaves the disk clean.
void shut_down();

/// So that what a build puts in /run is kept.
void uncover_run();

}  // namespace berth::guest
