// What this host can give to VMs.
#pragma once

#include "base/fs/files.hpp"
#include "base/record.hpp"

namespace berth::worker {

/// The host's memory, or the limit of this process's cgroup if that is lower.
std::int64_t host_memory_mib();
std::int64_t available_memory_mib();

}  // namespace berth::worker
