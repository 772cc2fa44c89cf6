// The runtime on Firecracker, under its jailer.
#pragma once

#include "vmm/runtime.hpp"

namespace berth::vmm {

/// `path` is the program, or a directory with it. Its jailer lies beside it. Throws if either is missing or too old.
Program inspect_firecracker(const Path& path);

/// Where `berth runtime install` puts it.
inline Path installed_firecracker(const Path& cache_dir) { return cache_dir / "firecracker"; }

const Driver& firecracker_driver();

}  // namespace berth::vmm
