// What saved memory depends on.
#pragma once

#include "base/record.hpp"

namespace berth {

struct RuntimeInfo {
    std::string name;
    std::string version;
    std::string accelerator;  ///< `kvm` or `emulated`.
    int devices = 0;          ///< The version of the device set.
    std::vector<std::string> cpu_features;
    std::string cpu_vendor;           ///< Version 0.1.0 recorded none.
    std::string cpu_baseline;         ///< What lay beyond it was hidden from the guest.
    bool needs_same_version = false;  ///< It loads no state of another version, not even of its own series.

    bool operator==(const RuntimeInfo&) const = default;
};
BERTH_RECORD(RuntimeInfo, name, version, accelerator, devices, cpu_features, cpu_vendor, cpu_baseline,
             needs_same_version)

/// A flag of /proc/cpuinfo that describes the host's kernel, and no instruction.
inline bool is_synthetic_flag(std::string_view flag) { return flag == "invpcid_single"; }

/// Why memory that was saved under `saved` cannot run under `here`, if it cannot.
std::optional<std::string> incompatibility(const RuntimeInfo& saved, const RuntimeInfo& here);

/// Of a node's runtimes, which are at least one: that which can restore `saved`, or else that which comes nearest.
const RuntimeInfo& best_for(const RuntimeInfo& saved, const std::vector<RuntimeInfo>& runtimes);

/// What a guest that was saved under `saved` has been shown, once it runs under `here`.
RuntimeInfo carried_over(const RuntimeInfo& saved, RuntimeInfo here);

}  // namespace berth
