#include "storage/pool.hpp"

#include <linux/btrfs.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/ids.hpp"
#include "base/process/subprocess.hpp"
#include "base/scope_exit.hpp"
#include "storage/reflink.hpp"

namespace berth::storage {
namespace {

constexpr std::int64_t initial_size = 2 * gib;
constexpr std::int64_t headroom = gib;
constexpr std::int64_t growth_step = 256 * mib;

/// What a shrink leaves besides the headroom, so that the next write does not undo it.
constexpr std::int64_t spare_room = 2 * growth_step;
constexpr auto shrink_delay = 10s;
constexpr std::int64_t least_metadata = 64 * mib;

std::int64_t available_in(const Path& path) {
    return static_cast<std::int64_t>(std::filesystem::space(path).available);
}

bool is_mount_point(const Path& path) {
    struct statx status{};
    check(::statx(AT_FDCWD, path.c_str(), 0, 0, &status), "stat the pool");
    return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

/// On failure the file keeps its size, so that no part of it lacks blocks.
void allocate(const Fd& file, std::int64_t size) {
    const std::int64_t before = file_size(file);
    if (::fallocate(file.get(), 0, before, size - before) != 0) {
        const int number = errno;
        std::ignore = ::ftruncate(file.get(), before);
        throw system_error("allocate " + std::to_string(size / mib) + " MiB for the storage pool", number);
    }
    check(::fsync(file.get()), "sync the pool's image");
}

/// mkfs gives metadata 8 MiB. Each scattered write reserves far more of it than it will use, so a snapshot's would
/// wait for the disk again and again. Moving the metadata gives it a chunk of the usual size, about 200 MiB.
void widen_metadata(const Path& root, const Path& sysfs) {
    const std::string size = read_file_if_present(sysfs / "allocation/metadata/total_bytes").value_or("");
    if (number_after(size, "").value_or(least_metadata) >= least_metadata) return;
    btrfs_ioctl_balance_args arguments{};
    arguments.flags = BTRFS_BALANCE_METADATA;
    // A pool without room for that is only slower.
    std::ignore = ::ioctl(open_file(root, O_RDONLY).get(), BTRFS_IOC_BALANCE_V2, &arguments);
}

}  // namespace

bool Pool::needs_image(const Path& data_dir) {
    if (std::filesystem::exists(data_dir / "pool.img")) return true;
    Path existing = root_in(data_dir);
    while (!std::filesystem::exists(existing)) existing = existing.parent_path();
    return !supports_reflinks(existing);
}

Pool::Pool(const Path& data_dir, std::int64_t host_reserve)
    : data_dir_(data_dir), root_(root_in(data_dir)), image_(data_dir / "pool.img"), host_reserve_(host_reserve) {
    std::filesystem::create_directory(root_);
    if (needs_image(data_dir_)) {
        if (!std::filesystem::exists(image_)) create_image();
        mount_image();
    }
    std::filesystem::permissions(root_, std::filesystem::perms::owner_all);
}

Path Pool::emptied(std::string_view name) const {
    Path directory = root_ / name;
    std::filesystem::create_directory(directory);
    for (const std::string& entry : list_directory(directory)) std::filesystem::remove_all(directory / entry);
    return directory;
}

void Pool::create_image() const {
    if (!list_directory(root_).empty()) {
        throw Error(
            Code::failed_precondition,
            root_.string() + " has files, but its filesystem has no reflinks: move the data directory to XFS or btrfs");
    }
    const Path partial = image_.string() + ".new";
    std::filesystem::remove(partial);
    if (host_room() < initial_size) {
        throw Error(Code::capacity_unavailable, data_dir_.string() + " needs " +
                                                    std::to_string((initial_size + host_reserve_) / mib) +
                                                    " MiB free, for the storage pool and --disk-reserve-mib");
    }
    allocate(open_file(partial, O_RDWR | O_CREAT), initial_size);
    run_program({"mkfs.btrfs", "--quiet", "--nodiscard", "--metadata", "single", "--label", "berth", partial},
                after(120s));
    // mkfs may have punched holes.
    const Fd file = open_file(partial, O_RDWR);
    check(::fallocate(file.get(), 0, 0, initial_size), "allocate the storage pool");
    sync_path(partial);
    std::filesystem::rename(partial, image_);
    sync_path(data_dir_);
}

void Pool::mount_image() {
    loop_ = LoopDevice::attach(image_);
    // A discard would punch holes in the image, and so would an `fstrim` from a timer.
    const Fd discard(
        ::open(("/sys/block" / loop_->path.filename() / "queue/discard_max_bytes").c_str(), O_WRONLY | O_CLOEXEC));
    std::ignore = ::write(discard.get(), "0", 1);
    if (!is_mount_point(root_)) {
        check(::mount(loop_->path.c_str(), root_.c_str(), "btrfs", MS_NOATIME | MS_NOSUID | MS_NODEV, "nodiscard"),
              "mount the btrfs pool (see `berth doctor`)");
    }
    btrfs_ioctl_fs_info_args info{};
    check(::ioctl(open_file(root_, O_RDONLY).get(), BTRFS_IOC_FS_INFO, &info), "inspect the pool");
    sysfs_ = "/sys/fs/btrfs/" + format_uuid({reinterpret_cast<const char*>(info.fsid), sizeof info.fsid});
    // A guest touches scattered pages. With btrfs's default, each first touch would read 4 MiB.
    const Fd read_ahead(::open((sysfs_ / "bdi/read_ahead_kb").c_str(), O_WRONLY | O_CLOEXEC));
    std::ignore = ::write(read_ahead.get(), "64", 2);
    widen_metadata(root_, sysfs_);
}

void Pool::resize_filesystem(const std::string& size) const {
    btrfs_ioctl_vol_args arguments{};
    size.copy(arguments.name, sizeof arguments.name - 1);
    check(::ioctl(open_file(root_, O_RDONLY).get(), BTRFS_IOC_RESIZE, &arguments), "resize the pool");
}

std::int64_t Pool::free_in_image() const {
    // btrfs counts as free what writes in the page cache have reserved.
    const std::string reserved = read_file_if_present(sysfs_ / "allocation/data/bytes_may_use").value_or("");
    return std::max<std::int64_t>(available_in(root_) - number_after(reserved, "").value_or(0), 0);
}

std::int64_t Pool::host_room() const {
    return std::max<std::int64_t>(available_in(loop_ ? data_dir_ : root_) - host_reserve_, 0);
}

std::int64_t Pool::make_room(std::int64_t bytes) {
    std::unique_lock lock(mutex_);
    // It cannot grow while it shrinks, and what guards against a full pool must not wait for that.
    if (shrinking_ && free_in_image() >= bytes) return free_in_image();
    shrunk_.wait(lock, [this] { return !shrinking_; });
    if (!loop_) return host_room();
    const std::int64_t lacking = bytes + headroom - free_in_image();
    const std::int64_t steps = std::min((lacking + growth_step - 1) / growth_step, host_room() / growth_step);
    if (lacking > -spare_room) needed_until_ = after(shrink_delay);
    if (steps > 0) {
        const Fd file = open_file(image_, O_RDWR);
        allocate(file, file_size(file) + (steps * growth_step));
        loop_->refresh_size();
        resize_filesystem("max");
    }
    return free_in_image() + (host_room() / growth_step * growth_step);
}

void Pool::shrink() {
    std::unique_lock lock(mutex_);
    if (!loop_ || Clock::now() < needed_until_) return;
    const Fd file = open_file(image_, O_RDWR);
    const std::int64_t unused = free_in_image() - headroom - spare_room;
    // A step at a time, since the pool cannot grow meanwhile.
    const std::int64_t cut = std::min({unused, file_size(file) - initial_size, gib}) / growth_step * growth_step;
    if (cut <= 0) return;
    shrinking_ = true;
    const ScopeExit done([this] {
        shrinking_ = false;
        shrunk_.notify_all();
    });
    lock.unlock();
    const ScopeExit relock([&] { lock.lock(); });
    const std::int64_t size = file_size(file) - cut;
    resize_filesystem(std::to_string(size));
    // The filesystem must never believe in blocks that the file lacks.
    check(::ioctl(open_file(root_, O_RDONLY).get(), BTRFS_IOC_SYNC, nullptr), "sync the pool");
    check(::ftruncate(file.get(), size), "shrink the pool's image");
    loop_->refresh_size();
}

void Pool::require(std::int64_t bytes, const std::string& purpose) {
    const std::int64_t room = make_room(bytes);
    if (room >= bytes) return;
    throw Error(Code::capacity_unavailable,
                "the storage pool is full: " + purpose + " needs " + std::to_string(bytes / mib) + " MiB, and " +
                    std::to_string(room / mib) + " MiB can be had outside the host's reserve",
                Reason::disk_full);
}

void Pool::close() {
    std::unique_lock lock(mutex_);
    shrunk_.wait(lock, [this] { return !shrinking_; });
    if (!loop_) return;
    if (::umount2(root_.c_str(), 0) != 0) check(::umount2(root_.c_str(), MNT_DETACH), "unmount the pool");
    // Each mount namespace made meanwhile has a copy of the mount, which ends only with the directory under it.
    ::rmdir(root_.c_str());
    loop_.reset();
}

}  // namespace berth::storage
