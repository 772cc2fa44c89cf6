// Brings a copy of a memory file up to date from a file that a VMM wrote. Merges block, and return the bytes written.
#pragma once

#include "base/fs/files.hpp"

namespace berth::vmm {

/// Whether a page that was written, even with zeros, is never in a hole there, and one that was not always is.
bool has_exact_holes(const Path& file);

/// Takes all that is not a hole, and shares its blocks where the filesystem can.
std::int64_t merge_written_ranges(const Path& changes, const Path& memory);

/// For `changes` that hold the whole memory, so that the pages which are the same stay shared.
std::int64_t merge_differing_pages(const Path& changes, const Path& memory);

}  // namespace berth::vmm
