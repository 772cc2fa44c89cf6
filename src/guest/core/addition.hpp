// Tells what the agent has added to the disk from what the user has put there, so that a build copies only the latter.
// The mark is a time of modification, which a write or a new entry replaces.
#pragma once

#include <vector>

#include "base/fs/files.hpp"

namespace berth::guest {

/// Marks the file, and the directories above it, if they are made while this lives.
class Addition {
public:
    explicit Addition(const Path& path);
    Addition(const Addition&) = delete;
    Addition& operator=(const Addition&) = delete;
    ~Addition();

private:
    std::vector<Path> own_;
};

bool is_marked_as_addition(const Path& path);

}  // namespace berth::guest
