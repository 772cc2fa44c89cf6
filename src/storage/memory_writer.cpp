#include "storage/memory_writer.hpp"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <csignal>

#include "storage/reflink.hpp"

namespace berth::storage {

bool is_unshared(const Fd& file) {
    struct stat status{};
    check(::fstat(file.get(), &status), "fstat");
    // Only a file's sole user gets a write lease. Breaking one sends this signal, which does nothing.
    if (status.st_nlink != 1 || ::fcntl(file.get(), F_SETSIG, SIGURG) != 0 ||
        ::fcntl(file.get(), F_SETLEASE, F_WRLCK) != 0)
        return false;
    check(::fcntl(file.get(), F_SETLEASE, F_UNLCK), "end a lease");
    return true;
}

Fd open_for_pages(const Path& memory) {
    Fd file = open_file(memory, O_WRONLY);
    // XFS would set 128 KiB aside for each page that stops being shared. No other filesystem has this setting.
    if (fsxattr attributes{}; ::ioctl(file.get(), FS_IOC_FSGETXATTR, &attributes) == 0) {
        attributes.fsx_xflags |= FS_XFLAG_COWEXTSIZE;
        attributes.fsx_cowextsize = page_size;
        ::ioctl(file.get(), FS_IOC_FSSETXATTR, &attributes);
    }
    return file;
}

MemoryWriter::MemoryWriter(Path baseline, Path target, RoomMaker make_room)
    : baseline_path_(std::move(baseline)),
      target_(std::move(target)),
      make_room_(std::move(make_room)),
      baseline_(open_file(baseline_path_, O_RDONLY)) {}

std::span<char> MemoryWriter::add(Extent pages) {
    if (waiting_.room() == 0) flush();
    pages.size = std::min(pages.size, waiting_.room());
    added_ += pages.size;
    return waiting_.add(pages);
}

void MemoryWriter::add(std::int64_t offset, std::string_view page) {
    std::ranges::copy(page, add({offset, page_size}).begin());
}

void MemoryWriter::add_hole(Extent pages) {
    // This bounds a journal's index.
    constexpr std::size_t max_waiting_holes = 50'000;
    if (waiting_.hole_count() == max_waiting_holes) flush();
    waiting_.add_hole(pages);
}

void MemoryWriter::flush() {
    make_room_(MemoryChanges::capacity);
    if (!file_) {
        is_unshared(baseline_) ? std::filesystem::create_hard_link(baseline_path_, target_)
                               : reflink(baseline_path_, target_);
        file_ = open_for_pages(target_);
    }
    waiting_.apply_to(file_);
    waiting_.clear();
}

}  // namespace berth::storage
