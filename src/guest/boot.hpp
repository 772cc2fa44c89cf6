// From the initramfs to a usable root filesystem.
#pragma once

namespace berth::guest {

/// Loads the boot modules, mounts the disk and grows its filesystem to fill it, makes it the root, and mounts the rest.
void boot();

/// Ends every other process, politely at first, and leaves the disk clean.
void shut_down();

}  // namespace berth::guest
