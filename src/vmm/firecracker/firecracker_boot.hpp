// The machine that Firecracker is asked to build for a guest that boots.
#pragma once

#include "vmm/firecracker/firecracker_api.hpp"
#include "vmm/runtime.hpp"

namespace berth::vmm {

// A change to the machine that a saved state would notice needs a new device set.
constexpr int devices_without_balloon = 1;
constexpr int devices_with_balloon = 2;

/// Its name in the API, which allows no hyphen.
std::string drive_id(const Drive& drive);

/// The parts of the memory file that lie between the gaps for devices.
std::vector<storage::Extent> memory_regions(std::int64_t size);

Task<> boot_guest(FirecrackerApi& api, Shape shape, Path directory, RuntimeInfo machine);

}  // namespace berth::vmm
