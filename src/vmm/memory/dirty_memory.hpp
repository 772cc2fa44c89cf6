// Finds what a guest has changed since its last snapshot, without help from its VMM.
//
// The VMM maps its memory privately. Where the kernel can, it marks the pages that are written, and most can be copied
// while the guest runs. Elsewhere every page that the guest ever wrote is an anonymous one, and a hash of each tells
// which have changed.
#pragma once

#include "storage/memory_writer.hpp"
#include "vmm/memory/pagemap.hpp"

namespace berth::vmm {

/// A snapshot calls `begin`, perhaps `copy_ahead`, and `finish`. `userfaults` is the VMM's userfaultfd, if it has one.
/// The calls block.
class DirtyMemory {
public:
    /// `fresh` says that the VMM has only just mapped the baseline. Otherwise the first snapshot has to read that.
    explicit DirtyMemory(bool fresh) : trusted_(fresh) {}

    void begin() { in_step_ = std::exchange(trusted_, false); }

    /// Gives `writer` what has changed so far, if the kernel can tell what changes afterwards. The guest may run.
    void copy_ahead(const std::vector<Mapping>& memory, const Fd& userfaults, storage::MemoryWriter& writer);

    /// Gives `writer` each other page that differs from the baseline. The guest is paused.
    void finish(const std::vector<Mapping>& memory, const Fd& userfaults, storage::MemoryWriter& writer);

    /// The result of the last snapshot is the baseline now.
    void advance() { trusted_ = true; }

private:
    struct PageHash {
        std::uint32_t page;
        std::array<std::uint32_t, 4> hash;
    };

    void copy_tracked(const std::vector<Mapping>& memory, bool stands_still, storage::MemoryWriter& writer);
    void copy_by_hashes(const std::vector<Mapping>& memory, storage::MemoryWriter& writer);

    bool trusted_;
    bool in_step_ = false;          ///< The writer lacks only the pages that are marked, or whose hashes differ.
    std::vector<PageHash> hashes_;  ///< In page order.
};

}  // namespace berth::vmm
