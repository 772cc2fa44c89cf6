#include "vmm/memory/diff_file.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

namespace berth::vmm {

using storage::page_size;

bool has_exact_holes(const Path& file) {
    struct statfs filesystem{};
    check(::statfs(file.c_str(), &filesystem), "statfs");
    return (filesystem.f_type == BTRFS_SUPER_MAGIC || filesystem.f_type == XFS_SUPER_MAGIC) &&
           filesystem.f_bsize == page_size;
}

void add_written_ranges(const Path& diff, storage::MemoryWriter& writer) {
    const Fd source = open_file(diff, O_RDONLY);
    const std::int64_t size = writer.memory_size();
    // copy_file_range would share the extents, and wait for the disk once for each of thousands of small ranges.
    for (off_t from = 0;;) {
        from = ::lseek(source.get(), from, SEEK_DATA);
        if (from < 0 && errno != ENXIO) throw system_error("find the changed pages");
        if (from < 0 || from >= size) return;
        const off_t end =
            std::min<off_t>(check(::lseek(source.get(), from, SEEK_HOLE), "find the changed pages"), size);
        if (from % page_size != 0 || end % page_size != 0) throw Error(Code::internal, "the VMM wrote part of a page");
        while (from < end) {
            const std::span<char> part = writer.add({from, end - from});
            read_at(source, part, from);
            from += std::ssize(part);
        }
    }
}

void add_differing_pages(const Path& diff, storage::MemoryWriter& writer) {
    const Fd source = open_file(diff, O_RDONLY);
    std::string now(mib, '\0');
    std::string before(mib, '\0');
    for (std::int64_t offset = 0, size = writer.memory_size(); offset < size; offset += mib) {
        read_at(source, now, offset);
        writer.read_baseline(before, offset);
        for (std::int64_t at = 0; at < mib; at += page_size) {
            const std::string_view page = std::string_view(now).substr(at, page_size);
            if (before.compare(at, page_size, page) != 0) writer.add(offset + at, page);
        }
    }
}

}  // namespace berth::vmm
