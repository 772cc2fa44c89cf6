// A block device on a file.
#pragma once

#include "base/fs/files.hpp"

namespace berth::storage {

struct LoopDevice {
    Path path;
    Fd fd;

    /// The device that `file` is attached to already, or a new one: two devices on one file would corrupt it. It
    /// detaches by itself once nothing holds or mounts it.
    static LoopDevice attach(const Path& file);

    /// Takes on the file's new size.
    void refresh_size() const;
};

}  // namespace berth::storage
