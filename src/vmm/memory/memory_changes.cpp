#include "vmm/memory/memory_changes.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "base/error.hpp"
#include "vmm/memory/dirty_memory.hpp"

namespace berth::vmm {

bool has_exact_holes(const Path& file) {
    struct statfs filesystem{};
    check(::statfs(file.c_str(), &filesystem), "statfs");
    return (filesystem.f_type == BTRFS_SUPER_MAGIC || filesystem.f_type == XFS_SUPER_MAGIC) &&
           filesystem.f_bsize == page_size;
}

std::int64_t merge_written_ranges(const Path& changes, const Path& memory) {
    const Fd source = open_file(changes, O_RDONLY);
    const Fd target = open_file(memory, O_WRONLY);
    const std::int64_t size = file_size(target);
    // copy_file_range would share the extents, and wait for the disk once for each of thousands of small ranges.
    std::string buffer(mib, '\0');
    std::int64_t written = 0;
    for (off_t from = 0;;) {
        from = ::lseek(source.get(), from, SEEK_DATA);
        if (from < 0 && errno != ENXIO) throw system_error("find the changed pages");
        if (from < 0 || from >= size) return written;
        const off_t end =
            std::min<off_t>(check(::lseek(source.get(), from, SEEK_HOLE), "find the changed pages"), size);
        while (from < end) {
            const std::span<char> part = std::span(buffer).first(std::min<off_t>(end - from, mib));
            read_at(source, part, from);
            write_at(target, {part.data(), part.size()}, from);
            from += std::ssize(part);
            written += std::ssize(part);
        }
    }
}

std::int64_t merge_differing_pages(const Path& changes, const Path& memory) {
    const Fd source = open_file(changes, O_RDONLY);
    PageWriter writer(memory);
    std::string now(mib, '\0');
    std::string before(mib, '\0');
    for (std::int64_t offset = 0, size = file_size(writer.file()); offset < size; offset += mib) {
        read_at(source, now, offset);
        read_at(writer.file(), before, offset);
        for (std::size_t at = 0; at < now.size(); at += page_size) {
            const std::string_view page = std::string_view(now).substr(at, page_size);
            if (before.compare(at, page_size, page) != 0) writer.add(offset + static_cast<std::int64_t>(at), page);
        }
    }
    return writer.flush();
}

}  // namespace berth::vmm
