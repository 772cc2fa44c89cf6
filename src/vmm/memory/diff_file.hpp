// Takes the changed pages from a file that a VMM wrote. These block.
#pragma once

#include "storage/memory_writer.hpp"

namespace berth::vmm {

/// Whether a page that was written, even with zeros, is never in a hole there, and one that was not always is.
bool has_exact_holes(const Path& file);

/// Takes all that is not a hole.
void add_written_ranges(const Path& diff, storage::MemoryWriter& writer);

/// For a file that holds the whole memory, so that the pages which are the same stay shared.
void add_differing_pages(const Path& diff, storage::MemoryWriter& writer);

}  // namespace berth::vmm
