#include "guest/reclaim/trimmer.hpp"

#include <linux/fs.h>
#include <linux/fsmap.h>
#include <linux/openat2.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include <csignal>
#include <ranges>

#include "guest/boot/drives.hpp"
#include "guest/core/proc_file.hpp"

namespace berth::guest {
namespace {

/// Empty if root has unmounted or covered it. The cached lookup asks no filesystem that could fail to answer.
Fd open_root_of(const MountedDrive& drive) {
    open_how how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_CACHED};
    const Fd place(static_cast<int>(::syscall(SYS_openat2, AT_FDCWD, drive.path.c_str(), &how, sizeof how)));
    struct statx root{};
    struct stat device{};
    if (::statx(place.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &root) != 0 ||
        ::stat(("/dev/" + drive.name).c_str(), &device) != 0 ||
        makedev(root.stx_dev_major, root.stx_dev_minor) != device.st_rdev)
        return {};
    return Fd(::openat(place.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

/// Without what is only in the page cache so far.
std::int64_t bytes_in_files(const Fd& root, const MountedDrive& drive) {
    struct statfs status{};
    check(::fstatfs(root.get(), &status), "measure a filesystem");
    const std::string delayed = read_start("/sys/fs/ext4/" + drive.name + "/delayed_allocation_blocks", 32);
    return (static_cast<std::int64_t>(status.f_blocks - status.f_bfree) - number_after(delayed, "").value_or(0)) *
           status.f_bsize;
}

/// Calls `take` with the free extents, a batch at a time, for as long as the kernel gives any.
void list_free_extents(const Fd& root, const std::function<void(std::string_view)>& take) {
    constexpr std::size_t batch = 2048;
    std::vector<std::uint64_t> buffer(fsmap_sizeof(batch) / sizeof(std::uint64_t));
    auto* const head = reinterpret_cast<fsmap_head*>(buffer.data());
    head->fmh_count = batch;
    head->fmh_keys[1] = {
        .fmr_device = ~0U, .fmr_flags = ~0U, .fmr_physical = ~0ULL, .fmr_owner = ~0ULL, .fmr_offset = ~0ULL};
    for (bool is_last = false; !is_last; fsmap_advance(head)) {
        if (::ioctl(root.get(), FS_IOC_GETFSMAP, head) != 0 || head->fmh_entries == 0) return;
        std::string extents;
        for (const fsmap& record : std::span(static_cast<fsmap*>(head->fmh_recs), head->fmh_entries)) {
            is_last = (record.fmr_flags & FMR_OF_LAST) != 0;
            if ((record.fmr_flags & FMR_OF_SPECIAL_OWNER) == 0 || record.fmr_owner != FMR_OWN_FREE ||
                record.fmr_length < channel::least_trimmed_extent)
                continue;
            channel::append_big_endian(extents, record.fmr_physical, 8);
            channel::append_big_endian(extents, record.fmr_length, 8);
        }
        take(extents);
    }
}

/// In the child.
json::value offer_free_blocks(const MountedDrive& drive, HelperLink& link) {
    static const Fd root = open_root_of(drive);
    // Both keep the freeze short.
    check(::syncfs(root.get()), "sync a filesystem");
    list_free_extents(root, [](std::string_view) {});

    sigset_t others;
    ::sigfillset(&others);
    ::sigdelset(&others, SIGALRM);
    ::pthread_sigmask(SIG_SETMASK, &others, nullptr);
    // This fails if root has frozen it, who then has to be the one to thaw it.
    check(::ioctl(root.get(), FIFREEZE, 0), "freeze a filesystem");
    const ScopeExit thaw([] { ::ioctl(root.get(), FITHAW, 0); });
    std::ignore = std::signal(SIGALRM, [](int) { ::_exit(::ioctl(root.get(), FITHAW, 0) == 0 ? 0 : 1); });
    ::alarm(channel::trim_lease.count());
    // From here on, only the end of the stream may throw: the host could be at work on what it has been sent.
    list_free_extents(root, [&](std::string_view extents) { link.send_bytes(extents); });
    link.send(channel::FrameType::event, "");
    link.read();
    return nullptr;
}

}  // namespace

Trimmer::Trimmer(HostLink& host, Bridges& bridges)
    : host_(host), bridges_(bridges), cgroup_{.directory = open_file("/sys/fs/cgroup", O_PATH)} {}

void Trimmer::start(StreamId stream, const channel::Trim& request) {
    const auto index = static_cast<std::size_t>(request.drive);
    const Fd root = index < mounted_drives().size() ? open_root_of(mounted_drives()[index]) : Fd();
    // Thawing an orphan would cut a new child's freeze short.
    if (!root || orphans_.contains(index)) return host_.reply(stream);
    const MountedDrive& drive = mounted_drives()[index];
    const std::int64_t excess = request.allocated - bytes_in_files(root, drive);
    std::int64_t& overhead = overhead_[index];
    overhead = request.least == 0 ? excess : std::min(overhead, excess);
    if (request.least == 0 || excess - overhead < request.least) return host_.reply(stream);
    Helper child = Helper::start(cgroup_, std::bind_front(offer_free_blocks, drive));
    children_[child.pid] = index;
    bridges_.add(stream, std::move(child), false);
}

void Trimmer::child_exited(pid_t pid, int status) {
    const auto child = children_.extract(pid);
    if (child && WIFSIGNALED(status)) orphans_[child.mapped()] = after(channel::trim_lease);
}

void Trimmer::thaw_orphans() {
    for (auto& [drive, due] : orphans_) due = Clock::now();
    tick();
}

std::optional<Deadline> Trimmer::tick() {
    std::erase_if(orphans_, [](const auto& orphan) {
        if (Clock::now() < orphan.second) return false;
        ::ioctl(open_root_of(mounted_drives().at(orphan.first)).get(), FITHAW, 0);
        return true;
    });
    if (orphans_.empty()) return std::nullopt;
    return std::ranges::min(orphans_ | std::views::values);
}

}  // namespace berth::guest
