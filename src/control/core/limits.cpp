#include "control/core/limits.hpp"

namespace berth::control {

void Limits::check(const Resources& resources) const {
    const auto check_one = [](const std::string& field, std::optional<std::int64_t> value, std::int64_t least,
                              std::int64_t most) {
        if (value && (*value < least || *value > most)) {
            throw invalid_field("resources." + field,
                                "must be between " + std::to_string(least) + " and " + std::to_string(most));
        }
    };
    check_one("vcpu", resources.vcpu, 1, largest.vcpu);
    check_one("memory_mib", resources.memory_mib, 256, largest.memory_mib);
    check_one("disk_mib", resources.disk_mib, 1, largest.disk_mib);
}

void Limits::check_volume(std::int64_t size_mib) const {
    if (size_mib < 64 || size_mib > largest.disk_mib)
        throw invalid_field("size", "must be between 64 and " + std::to_string(largest.disk_mib) + " MiB");
}

}  // namespace berth::control
