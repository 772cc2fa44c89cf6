#include "guest/boot/boot.hpp"

#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/error.hpp"
#include "base/fs/files.hpp"
#include "base/time.hpp"
#include "guest/boot/defaults.hpp"
#include "guest/boot/drives.hpp"
#include "guest/boot/network.hpp"
#include "guest/boot/systemd.hpp"
#include "guest/core/disk_file.hpp"
#include "guest/trust/trust.hpp"

namespace berth::guest {
namespace {

constexpr unsigned long pseudo = MS_NOSUID | MS_NODEV | MS_NOEXEC;

void mount_at(const char* target, const char* source, const char* type, unsigned long flags, const char* data = "") {
    add_directory(target);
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

void switch_root() {
    mount_at("/disk/dev", "/dev", nullptr, MS_MOVE);
    check(::chdir("/disk"), "chdir");
    check(::mount(".", "/", nullptr, MS_MOVE, nullptr), "move the root");
    check(::chroot("."), "chroot");
    check(::chdir("/"), "chdir");
}

/// Images make directories such as /run/postgresql, and expect to find them. What is larger than `room` is left out.
void copy_within(std::int64_t& room, const Path& from, const Path& to) {
    std::error_code ignored;
    for (std::filesystem::directory_iterator entry(from, ignored), end; entry != end; entry.increment(ignored)) {
        const Path copy = to / entry->path().filename();
        struct stat status{};
        if (::lstat(entry->path().c_str(), &status) != 0 || status.st_size > room - (4 * kib)) continue;
        room -= status.st_size + (4 * kib);
        if (S_ISLNK(status.st_mode)) {
            std::filesystem::copy_symlink(entry->path(), copy, ignored);
        } else if (S_ISREG(status.st_mode)) {
            std::filesystem::copy_file(entry->path(), copy, ignored);
        } else if (S_ISFIFO(status.st_mode) ? ::mkfifo(copy.c_str(), 0) == 0
                                            : S_ISDIR(status.st_mode) && ::mkdir(copy.c_str(), 0) == 0) {
            ::chmod(copy.c_str(), status.st_mode);
            if (S_ISDIR(status.st_mode)) copy_within(room, entry->path(), copy);
        }
        std::ignore = ::lchown(copy.c_str(), status.st_uid, status.st_gid);
    }
}

void mount_system() {
    mount_at("/proc", "proc", "proc", pseudo);
    mount_at("/sys", "sysfs", "sysfs", pseudo);
    mount_at("/sys/fs/cgroup", "cgroup2", "cgroup2", pseudo);
    const Fd covered(::open("/run", O_PATH | O_DIRECTORY | O_CLOEXEC));
    mount_at("/run", "tmpfs", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755,size=10%");
    mount_at("/run/lock", "tmpfs", "tmpfs", pseudo, "mode=1777,size=5m");
    // The other half is for the agent and for services.
    auto room = static_cast<std::int64_t>(std::filesystem::space("/run").capacity / 2);
    if (covered) copy_within(room, path_of(covered), "/run");
    mount_at("/dev/pts", "devpts", "devpts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666");
    mount_at("/dev/shm", "tmpfs", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777,size=50%");
    mount_at("/dev/mqueue", "mqueue", "mqueue", pseudo);
    std::filesystem::create_symlink("/proc/kcore", "/dev/core");
    std::filesystem::create_symlink("/proc/self/fd", "/dev/fd");
    std::filesystem::create_symlink("/proc/self/fd/0", "/dev/stdin");
    std::filesystem::create_symlink("/proc/self/fd/1", "/dev/stdout");
    std::filesystem::create_symlink("/proc/self/fd/2", "/dev/stderr");
}

/// Reaps any child, since the first process of a namespace ends only once the others have been reaped.
void await_children(std::map<pid_t, int>& children, Deadline deadline) {
    while (!children.empty() && Clock::now() < deadline) {
        const pid_t reaped = ::waitpid(-1, nullptr, WNOHANG);
        children.erase(reaped);
        if (reaped <= 0) std::this_thread::sleep_for(5ms);
    }
}

void end_processes(int signal, Deadline deadline) {
    ::kill(-1, signal);
    for (pid_t reaped = 0; reaped >= 0 && Clock::now() < deadline; reaped = ::waitpid(-1, nullptr, WNOHANG)) {
        if (reaped == 0) std::this_thread::sleep_for(5ms);
    }
}

}  // namespace

Trust boot() {
    ::umask(022);
    mount_at("/dev", "devtmpfs", "devtmpfs", MS_NOSUID, "size=4m");
    load_modules();
    Trust trust;
    mount_root("/disk");
    switch_root();
    mount_system();
    raise_limits();
    mount_modules();
    set_device_modes();
    raise_network();
    provide_standard_files();
    trust.install();
    return trust;
}

void shut_down(std::map<pid_t, int> stop_signals, std::optional<pid_t> systemd) {
    const Deadline deadline = after(30s);
    for (const auto& [pid, signal] : stop_signals) ::kill(pid, signal);
    if (systemd) {
        // Its halt would end them, and the units that they still need.
        await_children(stop_signals, after(15s));
        if (::kill(*systemd, Systemd::halt_signal) == 0) stop_signals.emplace(*systemd, Systemd::halt_signal);
    }
    await_children(stop_signals, deadline);
    end_processes(SIGTERM, after(5s));
    end_processes(SIGKILL, after(5s));
    close_drives();
}

void uncover_disk() {
    for (const char* covered : {"/etc/machine-id", "/run"}) ::umount2(covered, MNT_DETACH);
}

}  // namespace berth::guest
