#include "storage/loop_device.hpp"

#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/error.hpp"

namespace berth::storage {
namespace {

LoopDevice open_device(const std::string& name) {
    const Path path = "/dev/" + name;
    // Where /dev is not the kernel's own, as in a container, a new device has no node yet.
    if (!std::filesystem::exists(path)) {
        const std::string numbers = read_file("/sys/block/" + name + "/dev");
        ::mknod(path.c_str(), S_IFBLK | 0600,
                makedev(number_after(numbers, "").value_or(0), number_after(numbers, ":").value_or(0)));
    }
    return {path, Fd(::open(path.c_str(), O_RDWR | O_CLOEXEC))};
}

std::optional<LoopDevice> find_attached(const Fd& file) {
    struct stat wanted{};
    check(::fstat(file.get(), &wanted), "fstat");
    for (const std::string& name : list_directory("/sys/block")) {
        struct stat backing{};
        if (!name.starts_with("loop") || ::stat(("/sys/block/" + name + "/loop").c_str(), &backing) != 0) continue;
        // Looked at read-only, since closing another program's device after opening it for writing makes udev rescan
        // it.
        const Fd probe(::open(("/dev/" + name).c_str(), O_RDONLY | O_CLOEXEC));
        loop_info64 info{};
        if (::ioctl(probe.get(), LOOP_GET_STATUS64, &info) == 0 && info.lo_device == wanted.st_dev &&
            info.lo_inode == wanted.st_ino) {
            return open_device(name);
        }
    }
    return std::nullopt;
}

}  // namespace

LoopDevice LoopDevice::attach(const Path& file) {
    const Fd backing = open_file(file, O_RDWR);
    if (std::optional<LoopDevice> device = find_attached(backing)) return std::move(*device);
    const Fd control = open_file("/dev/loop-control", O_RDWR);
    loop_config config{};
    config.fd = backing.get();
    config.info.lo_flags = LO_FLAGS_AUTOCLEAR;
    // Another program may take the free device first.
    for (int tries = 0; tries < 100; ++tries) {
        LoopDevice device = open_device(
            "loop" + std::to_string(check(::ioctl(control.get(), LOOP_CTL_GET_FREE), "find a loop device")));
        if (::ioctl(device.fd.get(), LOOP_CONFIGURE, &config) == 0) return device;
        if (errno != EBUSY) break;
    }
    throw system_error("attach a loop device");
}

void LoopDevice::refresh_size() const { check(::ioctl(fd.get(), LOOP_SET_CAPACITY, 0), "grow the loop device"); }

}  // namespace berth::storage
