// What this host can give to VMs.
#pragma once

#include "base/files.hpp"
#include "base/record.hpp"

namespace berth::worker {

/// The host's memory, or the limit of this process's cgroup if that is lower.
std::int64_t host_memory_mib();
std::int64_t available_memory_mib();

/// The outcome of booting a guest on KVM. It holds until the kernel or the VMM changes.
struct KvmProbe {
    std::string host;
    std::string failure;  ///< Empty if the guest answered.

    static std::optional<KvmProbe> load(const Path& data_dir, const std::string& vmm_version);
    static void save(const Path& data_dir, const std::string& vmm_version, const std::string& failure);
};
BERTH_RECORD(KvmProbe, host, failure)

}  // namespace berth::worker
