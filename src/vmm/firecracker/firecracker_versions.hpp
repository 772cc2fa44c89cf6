// The copies of Firecracker on this host. A snapshot loads only in the version that saved it. These block.
#pragma once

#include "vmm/runtime.hpp"

namespace berth::vmm {

Path jailer_beside(const Path& firecracker);

/// `path` is the program, or a directory with it. Its jailer lies beside it. Throws if either is missing or too old.
Program inspect_firecracker(const Path& path);

/// Where `berth runtime install` puts the one for new VMs.
inline Path installed_firecracker(const Path& cache_dir) { return cache_dir / "firecracker"; }

/// Where a version is that only wakes what it has saved.
inline Path kept_firecracker(const Path& directory, const std::string& version) {
    return directory / ("firecracker-" + version);
}

/// Copies the program and its jailer there, unless they are there.
void keep_firecracker(const Program& program, const Path& directory);

Program find_firecracker(const Path& chosen, const Path& cache_dir);
std::vector<Program> keep_firecracker_versions(const Program& current, const Path& cache_dir, const Path& data_dir);

/// Before 1.16.2, a guest could reach the VMM's own memory through a balloon.
bool is_safe_with_balloon(const std::string& version);

}  // namespace berth::vmm
