// Removing a directory that another thread may still be using.
#pragma once

#include "base/fs/files.hpp"

namespace berth::storage {

/// Like `remove_all`, which gives up halfway if an entry comes or goes meanwhile. It blocks.
void remove_tree(const Path& path);

}  // namespace berth::storage
