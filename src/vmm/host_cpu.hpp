// Facts about the host's processor, and what a guest is shown of it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace berth::vmm {

/// One that not every x86-64 server has.
struct CpuFeature {
    std::string_view name;  ///< As Linux has it.
    int level;              ///< That of the first baseline with it.

    // Its place in CPUID.
    std::uint32_t leaf;
    std::uint32_t subleaf;
    std::string_view reg;
    unsigned bit;

    std::uint32_t saved_state = 0;  ///< Its bits of XCR0.
    std::string_view qemu_name;     ///< If it differs.
};

struct HostCpu {
    std::string vendor;
    std::vector<std::string> flags;

    static const HostCpu& read();
    static HostCpu parse(std::string_view cpuinfo);

    /// What it has beyond `baseline`, which may be empty for none. Throws if it does not reach that. A baseline is
    /// a level of the x86-64 ABI, with the extras that the server CPUs of that level have in common.
    std::vector<CpuFeature> hidden_by(const std::string& baseline) const;

    /// The instruction-set extensions that a KVM guest may come to rely on.
    std::vector<std::string> features(const std::string& baseline) const;
};

/// Why KVM is not worth a boot probe, if it is not.
std::optional<std::string> kvm_obstacle();

/// Takes 20 ms.
std::int64_t measure_tsc_khz();

}  // namespace berth::vmm
