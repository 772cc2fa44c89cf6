// The runtime on Firecracker, under its jailer.
#pragma once

#include "vmm/runtime.hpp"

namespace berth::vmm {

const Driver& firecracker_driver();

}  // namespace berth::vmm
