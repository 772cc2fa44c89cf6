#include "vmm/memory/pagemap.hpp"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <bit>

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
constexpr std::uint64_t protect_matches = 1;
constexpr std::uint64_t fail_if_untracked = 2;
constexpr std::uint64_t is_written = 2;
constexpr std::uint64_t is_file = 4;
constexpr std::uint64_t is_present_or_swapped = 8U | 16U;
constexpr std::uint64_t asynchronous_protection = 1U << 15U;

/// Written pages that lie closer than this are protected in one call.
constexpr std::int64_t cluster_gap = 32 * page_size;

/// A smaller hole would cost the pool more than it saves.
constexpr std::int64_t least_hole = 64 * kib;

Fd open_pagemap(pid_t pid) { return open_file("/proc/" + std::to_string(pid) + "/pagemap", O_RDONLY); }

/// Appends the private pages in `part` that have all of `wanted`. False if the kernel refuses.
bool scan_private(const Mapping& mapping, const Fd& pagemap, Extent part, std::uint64_t wanted, std::uint64_t flags,
                  std::vector<Extent>& found) {
    std::array<Region, 512> regions;
    Scan scan{.size = sizeof scan,
              .flags = flags,
              .start = mapping.address_of(part.offset),
              .end = mapping.address_of(part.end()),
              .regions = reinterpret_cast<std::uintptr_t>(regions.data()),
              .capacity = regions.size(),
              .inverted = is_file,
              .all_of = is_file | wanted,
              .any_of = is_present_or_swapped};
    while (scan.start < scan.end) {
        const int count = ::ioctl(pagemap.get(), _IOWR('f', 16, Scan), &scan);
        if (count < 0) return false;
        for (const Region& region : std::span(regions).first(count)) {
            append(found, {mapping.extent.offset + static_cast<std::int64_t>(region.start - mapping.address),
                           static_cast<std::int64_t>(region.end - region.start)});
        }
        // Some kernels report a `walk_end` that lies before the last region.
        scan.start = std::max(scan.walk_end, count > 0 ? regions.at(count - 1).end : 0);
    }
    return true;
}

bool shake_hands(const Fd& userfaults) {
    uffdio_api handshake{.api = UFFD_API, .features = asynchronous_protection};
    return ::ioctl(userfaults.get(), UFFDIO_API, &handshake) == 0;
}

}  // namespace

bool can_track_writes() { return shake_hands(Fd(static_cast<int>(::syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY)))); }

std::vector<Extent> Mapping::private_pages(Extent part) const {
    std::vector<Extent> found;
    return scan_private(*this, open_pagemap(pid), part, 0, 0, found) ? found : private_pages_by_entry(part);
}

std::vector<Extent> Mapping::private_pages_by_entry(Extent part) const {
    constexpr std::uint64_t file = 1ULL << 61U;
    constexpr std::uint64_t present_or_swapped = 3ULL << 62U;
    const Fd pagemap = open_pagemap(pid);
    std::vector<std::uint64_t> entries;
    std::vector<Extent> found;
    for (std::int64_t offset = part.offset; offset < part.end();) {
        entries.resize(std::min<std::int64_t>(32768, (part.end() - offset) / page_size));
        read_at(pagemap, {reinterpret_cast<char*>(entries.data()), entries.size() * 8},
                static_cast<std::int64_t>(address_of(offset) / page_size * 8));
        for (const std::uint64_t entry : entries) {
            if ((entry & present_or_swapped) != 0 && (entry & file) == 0) append(found, {offset, page_size});
            offset += page_size;
        }
    }
    return found;
}

std::vector<Extent> Mapping::freed_pages() const {
    std::vector<Extent> freed;
    for (const Extent& part : anonymous) {
        std::vector<Extent> used = private_pages(part);
        used.push_back({part.end(), 0});
        std::int64_t from = part.offset;
        for (const Extent& next : used) {
            if (next.offset - from >= least_hole) freed.push_back({from, next.offset - from});
            from = next.end();
        }
    }
    return freed;
}

bool Mapping::track_writes(const Fd& userfaults) const {
    // The descriptor comes from the VMM, so it could be anything.
    std::error_code error;
    if (std::filesystem::read_symlink(path_of(userfaults), error) != "anon_inode:[userfaultfd]") return false;
    // The handshake fails if it was made before, and the registration unless it ever succeeded.
    shake_hands(userfaults);
    uffdio_register range{.range = {address, static_cast<std::uint64_t>(extent.size)}, .mode = UFFDIO_REGISTER_MODE_WP};
    return ::ioctl(userfaults.get(), UFFDIO_REGISTER, &range) == 0;
}

/// Protecting a range makes KVM forget all of its pages, which the guest then has to fault in again. So this first
/// looks for the ranges that need it.
std::vector<Extent> Mapping::take_written_pages(bool stands_still) const {
    const Fd pagemap = open_pagemap(pid);
    const auto scan = [&](Extent part, std::uint64_t flags, std::vector<Extent>& found) {
        if (!scan_private(*this, pagemap, part, is_written, flags, found))
            throw system_error("find the guest's written pages");
    };
    std::vector<Extent> seen;
    scan(extent, 0, seen);
    std::vector<Extent> taken;
    for (auto next = seen.begin(); next != seen.end();) {
        Extent cluster = *next;
        for (++next; next != seen.end() && next->offset - cluster.end() < cluster_gap; ++next)
            cluster.size = next->end() - cluster.offset;
        // What a running guest has given back just now is not tracked yet, and is passed over.
        scan(cluster, protect_matches | (stands_still ? fail_if_untracked : 0), taken);
    }
    return taken;
}

void Mapping::read(std::span<const Extent> pages, std::span<char> buffer) const {
    std::vector<iovec> remote;
    remote.reserve(pages.size());
    for (const Extent& run : pages)
        remote.push_back({std::bit_cast<void*>(address_of(run.offset)), static_cast<std::size_t>(run.size)});
    const iovec local{buffer.data(), buffer.size()};
    const ssize_t count =
        check(::process_vm_readv(pid, &local, 1, remote.data(), remote.size(), 0), "read guest memory");
    if (count != std::ssize(buffer)) throw Error(Code::internal, "could not read all of the guest's memory");
}

}  // namespace berth::vmm
