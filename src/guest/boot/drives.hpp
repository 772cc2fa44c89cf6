// The guest's drives: its root, the kernel's modules, and its volumes.
#pragma once

#include "base/fs/files.hpp"
#include "channel/messages.hpp"

namespace berth::guest {

/// Grows the filesystem if it has room.
void mount_root(const char* target);

/// Lets the kernel and the template's own tools load modules.
void mount_modules();

/// What the agent does when the kernel runs it to load a module.
[[noreturn]] void run_modprobe(char** argv);

void mount_volumes(const std::vector<channel::Mount>& mounts);

struct MountedDrive {
    std::string name;  ///< As in `vda`.
    std::string path;
};

/// The root, and then the volumes.
const std::vector<MountedDrive>& mounted_drives();

/// It does not block. True also if the filesystem is read-only, or has no journal.
bool may_be_frozen(const MountedDrive& drive);

/// Leaves each of them clean. No process may be left.
void close_drives();

}  // namespace berth::guest
