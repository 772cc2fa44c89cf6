#include "vmm/runtime.hpp"

#include "storage/drives.hpp"

namespace berth::vmm {

std::vector<Drive> other_drives(const Path& directory) {
    std::vector<Drive> drives;
    if (std::filesystem::exists(storage::modules_in(directory)))
        drives.push_back({storage::modules_in(directory), false});
    for (Path& volume : storage::volumes_in(directory)) drives.push_back({std::move(volume), true});
    return drives;
}

}  // namespace berth::vmm
