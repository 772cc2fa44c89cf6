// Finds what a guest has changed since its last snapshot, for a VMM that does not track it.
//
// The VMM maps its memory file privately. Where the kernel can, it marks the pages that are written. Elsewhere every
// page that the guest ever wrote is an anonymous one, and a hash of each tells which have changed.
#pragma once

#include <array>
#include <vector>

#include "vmm/memory/pagemap.hpp"

namespace berth::vmm {

/// Changed pages on their way into a memory file.
class PageWriter {
public:
    explicit PageWriter(const Path& memory) : file_(open_file(memory, O_RDWR)) {}

    const Fd& file() const { return file_; }

    /// Copies the page. It is written later, unless too many are waiting.
    void add(std::int64_t offset, std::string_view page);

    /// Returns the bytes written so far.
    std::int64_t flush();

private:
    struct Run {
        std::int64_t offset;
        std::size_t size;
    };

    Fd file_;
    std::string waiting_;
    std::vector<Run> runs_;
    std::int64_t written_ = 0;
};

class DirtyMemory {
public:
    /// `fresh` says that the VMM has only just mapped the baseline. Otherwise the first scan has to read that.
    DirtyMemory(pid_t pid, bool fresh) : pid_(pid), trusted_(fresh) {}

    /// Gives `writer` each page that differs from the baseline, of which its file is a copy. The guest is paused.
    /// `userfaults` is the VMM's userfaultfd, if it has one.
    void scan(PageWriter& writer, const Fd& userfaults);

    /// The file of the last scan is the baseline now.
    void advance() { trusted_ = true; }

private:
    struct PageHash {
        std::uint32_t page;
        std::array<std::uint32_t, 4> hash;
    };

    pid_t pid_;
    bool trusted_;
    std::vector<PageHash> hashes_;  ///< In page order.
};

}  // namespace berth::vmm
