// The runtime on QEMU's `microvm` machine.
#pragma once

#include "vmm/runtime.hpp"

namespace berth::vmm {

/// Throws if there is none, or it is too old.
Program find_qemu();

std::unique_ptr<Runtime> make_qemu_runtime(const Context& context, const Program& program);

}  // namespace berth::vmm
