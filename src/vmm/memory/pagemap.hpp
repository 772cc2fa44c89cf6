// Asks the kernel which pages another process has written in a private file mapping.
#pragma once

#include <vector>

#include "base/fs/files.hpp"

namespace berth::vmm {

constexpr std::uint64_t page_size = 4096;

/// Counted from the start of a mapping.
struct PageRun {
    std::uint64_t first;
    std::uint64_t count;

    bool operator==(const PageRun&) const = default;
};

/// Appends one page, joining it to the last run if it can.
void add_page(std::vector<PageRun>& runs, std::uint64_t page);

struct Mapping {
    pid_t pid = 0;
    std::uint64_t address = 0;
    std::uint64_t pages = 0;

    /// The process's one private, writable file mapping of this size.
    static Mapping find(pid_t pid, std::uint64_t bytes);

    /// Every page that was ever written. The first asks for ranges, and falls back to the second, which reads an entry
    /// for each page and works before Linux 6.7.
    std::vector<PageRun> private_pages() const;
    std::vector<PageRun> private_pages_by_entry() const;

    /// The pages written since the last call, or all private pages at the first. `userfaults` is a userfaultfd that
    /// the process made. Nothing if the kernel cannot track writes, which takes Linux 6.7.
    std::optional<std::vector<PageRun>> take_written_pages(const Fd& userfaults) const;

    void read(const std::vector<PageRun>& runs, std::span<char> buffer) const;
};

}  // namespace berth::vmm
