#include "vmm/dirty_memory.hpp"

#include <sys/ioctl.h>
#include <sys/uio.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace berth::vmm {
namespace {

constexpr std::uint64_t page_size = 4096;
constexpr std::size_t max_waiting = 128 * mib;
constexpr std::size_t batch_pages = 128;

Fd open_pagemap(pid_t pid) { return open_file("/proc/" + std::to_string(pid) + "/pagemap", O_RDONLY); }

void add_page(std::vector<PageRun>& runs, std::uint64_t page) {
    if (!runs.empty() && runs.back().first + runs.back().count == page) {
        ++runs.back().count;
    } else {
        runs.push_back({page, 1});
    }
}

/// The guest's memory is the one private, writable file mapping of its size.
std::uint64_t find_mapping(pid_t pid, std::uint64_t size) {
    for (const std::string& line : split(read_file("/proc/" + std::to_string(pid) + "/maps"), '\n')) {
        if (!line.contains(" rw-p 00000000 ") || !line.contains('/')) continue;
        std::uint64_t start = 0;
        std::uint64_t end = 0;
        char dash = 0;
        std::istringstream(line) >> std::hex >> start >> dash >> end;
        if (end - start == size) return start;
    }
    throw Error(Code::internal, "the VMM has no mapping of the guest's memory");
}

void read_pages(pid_t pid, std::uint64_t address, const std::vector<PageRun>& runs, std::span<char> buffer) {
    std::vector<iovec> remote;
    remote.reserve(runs.size());
    for (const PageRun& run : runs) {
        remote.push_back({std::bit_cast<void*>(address + (run.first * page_size)), run.count * page_size});
    }
    const iovec local{buffer.data(), buffer.size()};
    const ssize_t count =
        check(::process_vm_readv(pid, &local, 1, remote.data(), remote.size(), 0), "read guest memory");
    if (count != std::ssize(buffer)) throw Error(Code::internal, "could not read all of the guest's memory");
}

/// Calls `visit(page, content)` for each page of `runs`, reading them in batches that fit the CPU's cache.
template <class Visit>
void for_each_page(pid_t pid, std::uint64_t address, const std::vector<PageRun>& runs, Visit visit) {
    std::string buffer(batch_pages * page_size, '\0');
    std::vector<PageRun> batch;
    std::vector<std::uint64_t> pages;
    const auto flush = [&] {
        read_pages(pid, address, batch, std::span(buffer).first(pages.size() * page_size));
        for (std::size_t i = 0; i < pages.size(); ++i)
            visit(pages[i], std::string_view(buffer).substr(i * page_size, page_size));
        batch.clear();
        pages.clear();
    };
    for (const PageRun& run : runs) {
        for (std::uint64_t page = run.first; page < run.first + run.count; ++page) {
            add_page(batch, page);
            pages.push_back(page);
            if (pages.size() == batch_pages) flush();
        }
    }
    if (!pages.empty()) flush();
}

}  // namespace

void PageWriter::add(std::int64_t offset, std::string_view page) {
    if (waiting_.size() >= max_waiting) flush();
    // Untouched capacity costs no memory, and saves copying as the buffer grows.
    waiting_.reserve(max_waiting);
    if (runs_.empty() || runs_.back().offset + static_cast<std::int64_t>(runs_.back().size) != offset) {
        runs_.push_back({offset, 0});
    }
    runs_.back().size += page.size();
    waiting_ += page;
}

std::int64_t PageWriter::flush() {
    std::string_view rest = waiting_;
    for (const Run& run : runs_) {
        write_at(file_, rest.substr(0, run.size), run.offset);
        rest.remove_prefix(run.size);
    }
    written_ += std::ssize(waiting_);
    waiting_.clear();
    runs_.clear();
    return written_;
}

void DirtyMemory::scan(PageWriter& writer) {
    const bool trusted = std::exchange(trusted_, false);
    const auto size = static_cast<std::uint64_t>(file_size(writer.file()));
    const std::uint64_t address = find_mapping(pid_, size);
    const std::vector<PageHash> before = std::exchange(hashes_, {});
    hashes_.reserve(before.size());
    auto known = before.begin();
    std::string baseline(page_size, '\0');

    for_each_page(pid_, address, private_pages(pid_, address, size / page_size),
                  [&](std::uint64_t page, std::string_view content) {
                      // A guest that finds a collision spoils only its own snapshot.
                      const auto hash =
                          std::bit_cast<std::array<std::uint32_t, 4>>(XXH3_128bits(content.data(), content.size()));
                      hashes_.push_back({static_cast<std::uint32_t>(page), hash});
                      const auto offset = static_cast<std::int64_t>(page * page_size);
                      if (trusted) {
                          while (known != before.end() && known->page < page) ++known;
                          if (known != before.end() && known->page == page && known->hash == hash) return;
                      } else {
                          read_at(writer.file(), baseline, offset);
                          if (baseline == content) return;
                      }
                      writer.add(offset, content);
                  });
}

std::vector<PageRun> private_pages(pid_t pid, std::uint64_t address, std::uint64_t pages) {
    // PAGEMAP_SCAN's interface, which the headers of older systems lack.
    struct Region {
        std::uint64_t start, end, categories;
    };
    struct Scan {
        std::uint64_t size, flags, start, end, walk_end, regions, capacity, max_pages, inverted, all_of, any_of,
            returned;
    };
    constexpr std::uint64_t file = 4;
    constexpr std::uint64_t present_or_swapped = 8U | 16U;

    const Fd pagemap = open_pagemap(pid);
    std::vector<Region> regions(4096);
    std::vector<PageRun> runs;
    Scan scan{.size = sizeof scan,
              .start = address,
              .end = address + (pages * page_size),
              .regions = reinterpret_cast<std::uintptr_t>(regions.data()),
              .capacity = regions.size(),
              .inverted = file,
              .all_of = file,
              .any_of = present_or_swapped};
    while (scan.start < scan.end) {
        const int found = ::ioctl(pagemap.get(), _IOWR('f', 16, Scan), &scan);
        if (found < 0) return private_pages_by_entry(pid, address, pages);
        for (const Region& region : std::span(regions).first(found)) {
            runs.push_back({(region.start - address) / page_size, (region.end - region.start) / page_size});
        }
        // Some kernels report a `walk_end` that lies before the last region.
        scan.start = std::max(scan.walk_end, found > 0 ? regions[found - 1].end : 0);
    }
    return runs;
}

std::vector<PageRun> private_pages_by_entry(pid_t pid, std::uint64_t address, std::uint64_t pages) {
    constexpr std::uint64_t file = 1ULL << 61U;
    constexpr std::uint64_t present_or_swapped = 3ULL << 62U;
    const Fd pagemap = open_pagemap(pid);
    std::vector<std::uint64_t> entries(32768);
    std::vector<PageRun> runs;
    for (std::uint64_t first = 0; first < pages; first += entries.size()) {
        const std::uint64_t count = std::min<std::uint64_t>(entries.size(), pages - first);
        read_at(pagemap, {reinterpret_cast<char*>(entries.data()), count * 8},
                static_cast<std::int64_t>((address / page_size + first) * 8));
        for (std::uint64_t i = 0; i < count; ++i) {
            if ((entries[i] & present_or_swapped) != 0 && (entries[i] & file) == 0) add_page(runs, first + i);
        }
    }
    return runs;
}

}  // namespace berth::vmm
