// What udev, systemd or a container runtime would set up, and an image therefore lacks.
#pragma once

#include <sys/resource.h>

#include <string>

namespace berth::guest {

constexpr rlimit open_files{65536, 1048576};

/// For the agent and so for every command. The kernel's own are scaled to a small memory, or date from one.
void raise_limits();

/// Call it once the static devices exist.
void set_device_modes();

/// Adds those that the disk lacks. The disk is the user's, so what cannot be written is left out.
void provide_standard_files();

/// Makes `/etc/hosts` name this machine, in place of the one whose disk this was.
void name_in_hosts(const std::string& hostname);

}  // namespace berth::guest
