// Reading /proc and the cgroups. Root can put anything in place of such a file, even one that never answers.
#pragma once

#include "base/fs/files.hpp"

namespace berth::guest {

/// Up to `limit` bytes of the file's start, without waiting. Empty if it cannot be read, as when its process has gone.
std::string read_start(const Path& path, std::size_t limit, int directory = AT_FDCWD);

}  // namespace berth::guest
