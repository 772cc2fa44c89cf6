// The drives that a VM has besides its root disk. They have the same names in its directory and in its snapshots.
#pragma once

#include "base/fs/files.hpp"

namespace berth::storage {

/// The kernel's modules. It never changes, and many share it.
inline Path modules_in(const Path& directory) { return directory / "modules"; }

inline Path volume_in(const Path& directory, std::size_t index) {
    return directory / ("volume-" + std::to_string(index));
}

inline std::vector<Path> volumes_in(const Path& directory) {
    std::vector<Path> volumes;
    while (std::filesystem::exists(volume_in(directory, volumes.size())))
        volumes.push_back(volume_in(directory, volumes.size()));
    return volumes;
}

/// These two block. A VM that was booted by an older release has no modules to share.
void share_modules(const Path& modules, const Path& directory);
void copy_volumes(const Path& from, const Path& to);

/// A new file with an empty ext4 filesystem. It blocks.
void format_disk(const Path& file, std::int64_t size_mib);

}  // namespace berth::storage
