// What the operator allows a single sandbox or volume.
#pragma once

#include "model/shape.hpp"

namespace berth::control {

struct Limits {
    Shape largest;
    bool strict_runtime = false;  ///< A sandbox gets the runtime that it asks for, or none.

    // These throw `invalid_request`.
    void check(const Resources& resources) const;
    void check_volume(std::int64_t size_mib) const;
};

}  // namespace berth::control
