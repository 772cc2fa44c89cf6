#include "storage/reflink.hpp"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.hpp"
#include "storage/extent_map.hpp"

namespace berth::storage {
namespace {

void share_blocks(const Path& from, const Path& to, int flags) {
    const Fd source = open_file(from, O_RDONLY);
    const Fd target = open_file(to, O_WRONLY | flags);
    const std::string step = "reflink " + from.string();
    check(::ioctl(target.get(), FICLONE, source.get()), step);
}

/// The first of them, if there are very many.
std::vector<Extent> extents_of(const Fd& file) {
    std::vector<Extent> extents;
    for_each_extent(file, 0, [&](Extent next, std::int64_t, std::uint32_t) {
        extents.push_back(next);
        return extents.size() < 1024;
    });
    return extents;
}

}  // namespace

void reflink(const Path& from, const Path& to) { share_blocks(from, to, O_CREAT | O_EXCL); }

void reflink_into(const Path& from, const Path& to) { share_blocks(from, to, 0); }

void copy_sparse(const Path& from, const Path& to, mode_t mode, const RoomMaker& make_room) {
    constexpr std::int64_t between_asks = 64 * mib;
    const Fd source = open_file(from, O_RDONLY);
    const Fd target = open_file(to, O_WRONLY | O_CREAT | O_EXCL, mode);
    const std::int64_t size = file_size(source);
    const bool shared = ::ioctl(target.get(), FICLONE, source.get()) == 0;
    std::string buffer(mib, '\0');
    std::int64_t left = allocated_to(from);
    for (std::int64_t offset = 0; !shared && offset < size; offset += mib) {
        if (make_room && offset % between_asks == 0) make_room(std::max<std::int64_t>(left, 0));
        buffer.resize(std::min(mib, size - offset));
        read_at(source, buffer, offset);
        if (buffer.find_first_not_of('\0') == std::string::npos) continue;
        write_at(target, buffer, offset);
        left -= std::ssize(buffer);
    }
    check(::ftruncate(target.get(), size), "truncate");
    check(::fsync(target.get()), "sync");
}

std::int64_t allocated_to(const Path& file) {
    struct stat status{};
    check(::stat(file.c_str(), &status), "measure a disk");
    return status.st_blocks * 512;
}

void defragment(const Path& file) {
    constexpr std::int64_t small = 2 * mib;
    constexpr std::int64_t largest_gap = 128 * kib;
    const Fd image = open_file(file, O_RDWR);
    const std::vector<Extent> extents = extents_of(image);
    std::int64_t allowance = 32 * mib;
    for (auto next = extents.begin(); next != extents.end();) {
        const Extent first = *next;
        Extent run = first;
        for (++next; next != extents.end() && std::max(first.size, next->size) < small &&
                     next->offset - run.end() <= largest_gap;
             ++next)
            run.size = next->end() - run.offset;
        if (run == first || run.size > allowance) continue;
        allowance -= run.size;
        std::string content(run.size, '\0');
        read_at(image, content, run.offset);
        punch_hole(image, run);
        write_at(image, content, run.offset);
    }
}

bool supports_reflinks(const Path& directory) {
    const Fd source(::open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    const Fd target(::open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    // Empty files, so that the answer is the same on a full disk.
    return source && target && ::ioctl(target.get(), FICLONE, source.get()) == 0;
}

void write_back(const Path& path) {
    const Fd file = open_file(path, O_RDONLY);
    check(::fdatasync(file.get()), "write back a disk");
}

}  // namespace berth::storage
