// The size of a VM.
#pragma once

#include "base/record.hpp"

namespace berth {

struct Shape {
    std::int64_t vcpu = 1;
    std::int64_t memory_mib = 512;
    std::int64_t disk_mib = 8192;

    bool operator==(const Shape&) const = default;
};
BERTH_RECORD(Shape, vcpu, memory_mib, disk_mib)

/// What a caller asked for.
struct Resources {
    std::optional<std::int64_t> vcpu;
    std::optional<std::int64_t> memory_mib;
    std::optional<std::int64_t> disk_mib;

    Shape over(const Shape& defaults) const {
        return {vcpu.value_or(defaults.vcpu), memory_mib.value_or(defaults.memory_mib),
                disk_mib.value_or(defaults.disk_mib)};
    }

    /// A disk keeps its size.
    Shape at_boot(const Shape& before) const { return Resources{vcpu, memory_mib}.over(before); }
};
BERTH_RECORD(Resources, vcpu, memory_mib, disk_mib)

}  // namespace berth
