// What a VMM may use of the host, and what it has used.
#pragma once

#include "base/process/cgroups.hpp"
#include "model/shape.hpp"
#include "model/stats.hpp"

namespace berth::worker {

CgroupLimits limits_for(const Shape& shape);

/// It blocks.
HostUsage usage_of(const VmId& vm, pid_t vmm);

/// To files, since it started. 0 if it has gone.
std::int64_t bytes_written_by(pid_t vmm);

/// What the host would get back if it ended. 0 once it has.
std::int64_t private_memory_of(pid_t vmm);

}  // namespace berth::worker
