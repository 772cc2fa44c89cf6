// Finds what a guest has changed, for a VMM that does not track it.
//
// The VMM maps its memory file privately, so every page that the guest ever wrote is an anonymous one, which the
// kernel's pagemap reveals. A hash of each such page tells which differ from the previous snapshot.
#pragma once

#include <array>
#include <vector>

#include "base/files.hpp"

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
    void scan(PageWriter& writer);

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

struct PageRun {
    std::uint64_t first;
    std::uint64_t count;

    bool operator==(const PageRun&) const = default;
};

/// The pages that a process has written in a private mapping, relative to `address`. The first asks the kernel for
/// ranges and falls back to the second, which reads an entry per page and works before Linux 6.7.
std::vector<PageRun> private_pages(pid_t pid, std::uint64_t address, std::uint64_t pages);
std::vector<PageRun> private_pages_by_entry(pid_t pid, std::uint64_t address, std::uint64_t pages);

}  // namespace berth::vmm
