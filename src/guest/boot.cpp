#include "guest/boot.hpp"

#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/time.hpp"
#include "guest/network.hpp"
#include "guest/trust.hpp"

namespace berth::guest {
namespace {

constexpr unsigned long ext4_resize_fs = _IOW('f', 16, std::uint64_t);
constexpr unsigned long pseudo = MS_NOSUID | MS_NODEV | MS_NOEXEC;

void mount_at(const char* target, const char* source, const char* type, unsigned long flags, const char* data = "") {
    ::mkdir(target, 0755);
    const std::string step = std::string("mount ") + target;
    check(::mount(source, target, type, flags, data), step);
}

void load_modules() {
    for (const std::string& name : list_directory("/modules")) {
        const Fd module = open_file("/modules/" + name, O_RDONLY);
        const std::string step = "load " + name;
        check(::syscall(SYS_finit_module, module.get(), "", 0), step);
    }
    std::filesystem::remove_all("/modules");
}

void mount_disk() {
    const Deadline deadline = after(20s);
    while (::access("/dev/vda", F_OK) != 0 && Clock::now() < deadline) std::this_thread::sleep_for(2ms);
    // Without noinit_itable, every clone would write zeros over the same unused inode tables.
    mount_at("/disk", "/dev/vda", "ext4", MS_NOATIME, "noinit_itable");

    std::uint64_t bytes = 0;
    const Fd device = open_file("/dev/vda", O_RDONLY);
    check(::ioctl(device.get(), BLKGETSIZE64, &bytes), "measure the disk");
    const std::uint64_t blocks = bytes / 4096;
    const Fd root = open_file("/disk", O_RDONLY | O_DIRECTORY);
    // A filesystem with errors refuses even a resize that changes nothing, and its files are still worth reaching.
    if (::ioctl(root.get(), ext4_resize_fs, &blocks) != 0 && errno != EPERM) throw system_error("grow the filesystem");
}

void switch_root() {
    mount_at("/disk/dev", "/dev", nullptr, MS_MOVE);
    check(::chdir("/disk"), "chdir");
    check(::mount(".", "/", nullptr, MS_MOVE, nullptr), "move the root");
    check(::chroot("."), "chroot");
    check(::chdir("/"), "chdir");
}

void mount_system() {
    mount_at("/proc", "proc", "proc", pseudo);
    mount_at("/sys", "sysfs", "sysfs", pseudo);
    mount_at("/sys/fs/cgroup", "cgroup2", "cgroup2", pseudo);
    mount_at("/run", "tmpfs", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755,size=10%");
    mount_at("/run/lock", "tmpfs", "tmpfs", pseudo, "mode=1777,size=5m");
    mount_at("/dev/pts", "devpts", "devpts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666");
    mount_at("/dev/shm", "tmpfs", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777,size=50%");
    mount_at("/dev/mqueue", "mqueue", "mqueue", pseudo);
    std::filesystem::create_symlink("/proc/self/fd", "/dev/fd");
    std::filesystem::create_symlink("/proc/self/fd/0", "/dev/stdin");
    std::filesystem::create_symlink("/proc/self/fd/1", "/dev/stdout");
    std::filesystem::create_symlink("/proc/self/fd/2", "/dev/stderr");
}

void end_processes(int signal, Deadline deadline) {
    ::kill(-1, signal);
    for (pid_t reaped = 0; reaped >= 0 && Clock::now() < deadline; reaped = ::waitpid(-1, nullptr, WNOHANG)) {
        if (reaped == 0) std::this_thread::sleep_for(5ms);
    }
}

}  // namespace

void boot() {
    ::umask(022);
    const rlimit descriptors{65536, 1048576};
    check(::setrlimit(RLIMIT_NOFILE, &descriptors), "setrlimit");
    mount_at("/dev", "devtmpfs", "devtmpfs", MS_NOSUID, "size=4m");
    load_modules();
    const Trust trust;
    mount_disk();
    switch_root();
    mount_system();
    raise_network();
    trust.install();
}

void shut_down() {
    end_processes(SIGTERM, after(5s));
    end_processes(SIGKILL, after(5s));
    ::sync();
    ::mount(nullptr, "/", nullptr, MS_REMOUNT | MS_RDONLY, nullptr);
}

}  // namespace berth::guest
