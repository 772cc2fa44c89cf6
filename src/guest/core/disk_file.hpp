// Changes files on the guest's disk. That is the user's, so a failure to add to one is ignored.
#pragma once

#include <functional>
#include <optional>

#include "base/fs/files.hpp"

namespace berth::guest {

/// Makes the file and its directory if need be.
void append_line(const Path& path, const std::string& text);

/// Likewise, unless the file holds `mark` already. Without a mark, unless it holds anything.
void ensure_line(const Path& path, std::string_view mark, const std::string& text);

/// Replaces the file by what `change` makes of it, if anything. It keeps its owner, or else is new, empty and root's. A
/// user who can swap parts of the path cannot have one file read and another written. This one throws.
void rewrite_file(const Path& path, const std::function<std::optional<std::string>(const std::string&)>& change);

/// Unless it is there. It counts as an Addition, like the files that these functions make.
void add_directory(const Path& path, mode_t mode = 0755);

}  // namespace berth::guest
