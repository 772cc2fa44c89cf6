#include "vmm/memory/pagemap.hpp"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include <algorithm>
#include <bit>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace berth::vmm {
namespace {

// The interface of PAGEMAP_SCAN and of asynchronous write protection, which the headers of older systems lack.
struct Region {
    std::uint64_t start, end, categories;
};
struct Scan {
    std::uint64_t size, flags, start, end, walk_end, regions, capacity, max_pages, inverted, all_of, any_of, returned;
};
constexpr std::uint64_t protect_matches_or_fail = 1U | 2U;
constexpr std::uint64_t is_written = 2;
constexpr std::uint64_t is_file = 4;
constexpr std::uint64_t is_present_or_swapped = 8U | 16U;
constexpr std::uint64_t asynchronous_protection = 1U << 15U;

Fd open_pagemap(pid_t pid) { return open_file("/proc/" + std::to_string(pid) + "/pagemap", O_RDONLY); }

/// With `only_written`, each page that is found is protected, so that the next write marks it again.
std::optional<std::vector<PageRun>> scan_private(const Mapping& mapping, bool only_written) {
    const Fd pagemap = open_pagemap(mapping.pid);
    std::vector<Region> regions(4096);
    std::vector<PageRun> runs;
    Scan scan{.size = sizeof scan,
              .flags = only_written ? protect_matches_or_fail : 0,
              .start = mapping.address,
              .end = mapping.address + (mapping.pages * page_size),
              .regions = reinterpret_cast<std::uintptr_t>(regions.data()),
              .capacity = regions.size(),
              .inverted = is_file,
              .all_of = only_written ? is_file | is_written : is_file,
              .any_of = is_present_or_swapped};
    while (scan.start < scan.end) {
        const int found = ::ioctl(pagemap.get(), _IOWR('f', 16, Scan), &scan);
        if (found < 0) return std::nullopt;
        for (const Region& region : std::span(regions).first(found)) {
            runs.push_back({(region.start - mapping.address) / page_size, (region.end - region.start) / page_size});
        }
        // Some kernels report a `walk_end` that lies before the last region.
        scan.start = std::max(scan.walk_end, found > 0 ? regions[found - 1].end : 0);
    }
    return runs;
}

}  // namespace

void add_page(std::vector<PageRun>& runs, std::uint64_t page) {
    if (!runs.empty() && runs.back().first + runs.back().count == page) {
        ++runs.back().count;
    } else {
        runs.push_back({page, 1});
    }
}

Mapping Mapping::find(pid_t pid, std::uint64_t bytes) {
    for (const std::string& line : split(read_file("/proc/" + std::to_string(pid) + "/maps"), '\n')) {
        if (!line.contains(" rw-p 00000000 ") || !line.contains('/')) continue;
        std::uint64_t start = 0;
        std::uint64_t end = 0;
        char dash = 0;
        std::istringstream(line) >> std::hex >> start >> dash >> end;
        if (end - start == bytes) return {pid, start, bytes / page_size};
    }
    throw Error(Code::internal, "the VMM has no mapping of the guest's memory");
}

std::vector<PageRun> Mapping::private_pages() const {
    std::optional<std::vector<PageRun>> runs = scan_private(*this, false);
    return runs ? std::move(*runs) : private_pages_by_entry();
}

std::vector<PageRun> Mapping::private_pages_by_entry() const {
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

std::optional<std::vector<PageRun>> Mapping::take_written_pages(const Fd& userfaults) const {
    // The descriptor comes from the VMM, so it could be anything.
    std::error_code error;
    if (std::filesystem::read_symlink(path_of(userfaults), error) != "anon_inode:[userfaultfd]") {
        return std::nullopt;
    }
    // The handshake fails if it was made before, and the registration unless it ever succeeded.
    uffdio_api handshake{.api = UFFD_API, .features = asynchronous_protection};
    ::ioctl(userfaults.get(), UFFDIO_API, &handshake);
    uffdio_register range{.range = {address, pages * page_size}, .mode = UFFDIO_REGISTER_MODE_WP};
    if (::ioctl(userfaults.get(), UFFDIO_REGISTER, &range) != 0) return std::nullopt;
    std::optional<std::vector<PageRun>> runs = scan_private(*this, true);
    if (!runs) throw system_error("find the guest's written pages");
    return runs;
}

void Mapping::read(const std::vector<PageRun>& runs, std::span<char> buffer) const {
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

}  // namespace berth::vmm
