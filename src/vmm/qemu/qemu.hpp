// The runtime on QEMU's `microvm` machine.
#pragma once

#include "vmm/runtime.hpp"

namespace berth::vmm {

const Driver& qemu_driver();

}  // namespace berth::vmm
