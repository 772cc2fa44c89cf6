// Asks the kernel which pages another process has written in a private mapping. These block.
#pragma once

#include "storage/memory_changes.hpp"

namespace berth::vmm {

using storage::Extent;
using storage::page_size;

/// Whether this kernel can mark the pages that a process writes, which takes Linux 6.7.
bool can_track_writes();

/// A part of a guest's memory that is in one piece in its VMM. Every extent counts from the start of the memory file.
struct Mapping {
    pid_t pid = 0;
    std::uint64_t address = 0;
    Extent extent;

    /// Where no file is mapped: the guest has given it back at some time, or was booted in anonymous memory.
    std::vector<Extent> anonymous;

    std::uint64_t address_of(std::int64_t offset) const { return address + (offset - extent.offset); }

    /// Every page within `part` that has been written and is still there. The first asks for ranges, and falls back to
    /// the second, which reads an entry for each page and works before Linux 6.7.
    std::vector<Extent> private_pages(Extent part) const;
    std::vector<Extent> private_pages_by_entry(Extent part) const;

    /// What the guest has given back, and not used since.
    std::vector<Extent> freed_pages() const;

    /// `userfaults` is a userfaultfd that the process made. False if the kernel cannot track writes with it.
    bool track_writes(const Fd& userfaults) const;

    /// The pages written since the last call, or all private pages at the first. Unless the guest `stands_still`, some
    /// may be left for the next call.
    std::vector<Extent> take_written_pages(bool stands_still) const;

    /// `buffer` is as large as `pages` together, of which there are at most 1024.
    void read(std::span<const Extent> pages, std::span<char> buffer) const;
};

}  // namespace berth::vmm
