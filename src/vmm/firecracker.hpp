// The runtime on Firecracker, under its jailer.
#pragma once

#include "vmm/runtime.hpp"

namespace berth::vmm {

/// `path` is the program, or a directory with it. Its jailer lies beside it. Throws if either is missing or too old.
Program inspect_firecracker(const Path& path);

std::unique_ptr<Runtime> make_firecracker_runtime(const Context& context, const Program& program);

}  // namespace berth::vmm
