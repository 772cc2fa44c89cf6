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
};
BERTH_RECORD(RuntimeInfo, name, version, accelerator, devices, cpu_features)

/// Why memory that was saved under `saved` cannot run under `here`, if it cannot.
std::optional<std::string> incompatibility(const RuntimeInfo& saved, const RuntimeInfo& here);

}  // namespace berth
