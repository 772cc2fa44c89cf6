// Facts about the host's processor.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace berth::vmm {

/// The instruction-set extensions that a KVM guest may have come to rely on.
std::vector<std::string> cpu_features();

/// Why KVM is not worth a boot probe, if it is not.
std::optional<std::string> kvm_obstacle();

/// Takes 20 ms.
std::int64_t measure_tsc_khz();

}  // namespace berth::vmm
