#include "vmm/jail.hpp"

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <map>
#include <set>

#include "base/error.hpp"
#include "base/process/own_thread.hpp"
#include "base/process/subprocess.hpp"
#include "base/text.hpp"

namespace berth::vmm {
namespace {

namespace fs = std::filesystem;

std::vector<Fd> take_mounts(const std::vector<JailFile>& files) {
    std::vector<Fd> mounts;
    for (const JailFile& file : files) {
        const std::string step = "mount " + file.source.string() + " in a jail";
        mounts.emplace_back(
            check(::open_tree(AT_FDCWD, file.source.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC), step));
    }
    return mounts;
}

void restrict_mount(const Path& target, unsigned long flags) {
    check(::mount(nullptr, target.c_str(), nullptr, MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV | flags, nullptr),
          "restrict a jail's mount");
}

void place(const Path& target, std::string_view content, mode_t mode) {
    fs::create_directories(target.parent_path());
    write_file(target, content, mode);
}

void attach(const std::vector<JailFile>& files, const std::vector<Fd>& mounts, unsigned long flags) {
    for (std::size_t i = 0; i < files.size(); ++i) {
        const Path& target = files[i].target;
        place(target, "", 0);
        check(::move_mount(mounts[i].get(), "", AT_FDCWD, target.c_str(), MOVE_MOUNT_F_EMPTY_PATH),
              "mount a file in a jail");
        restrict_mount(target, flags | (files[i].writable ? 0 : MS_RDONLY));
    }
}

/// Gives this thread a copy of `model`, or of its own namespace, and returns that.
Fd copy_namespace(const Fd& model) {
    const Fd namespaces = open_file("/proc/thread-self/ns", O_PATH | O_DIRECTORY);
    check(::unshare(CLONE_FS), "unshare");
    ::umask(022);
    if (model) check(::setns(model.get(), CLONE_NEWNS), "enter a jail");
    check(::unshare(CLONE_NEWNS), "make a mount namespace");
    return Fd(check(::openat(namespaces.get(), "mnt", O_RDONLY | O_CLOEXEC), "open a mount namespace"));
}

void leave_host_root() {
    check(::mount("jail", "/sys", "tmpfs", 0, "mode=755"), "make a jail's root");
    check(::chdir("/sys"), "chdir");
    check(::syscall(SYS_pivot_root, ".", "."), "pivot into a jail");
    check(::umount2(".", MNT_DETACH), "leave the host's root");
    check(::chdir("/"), "chdir");
}

}  // namespace

Jail::Jail(const std::vector<JailFile>& shared, const std::vector<JailFile>& copies)
    : model_(on_own_thread([&] {
          std::map<Path, std::string> contents;
          for (const JailFile& file : copies) contents[file.target] = read_file(file.source, 256 * mib);
          Fd model = copy_namespace({});
          check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr),
                "make a jail's mounts private, which in a chroot needs / to be a mount");
          const std::vector<Fd> mounts = take_mounts(shared);
          leave_host_root();
          attach(shared, mounts, 0);
          for (const auto& [target, content] : contents) place(target, content, 0555);
          fs::create_directory("/vm");
          restrict_mount("/", MS_RDONLY);
          return model;
      })) {}

Fd Jail::make_cell(const std::vector<JailFile>& files, std::int64_t room) const {
    return on_own_thread([&] {
        const std::vector<Fd> mounts = take_mounts(files);
        Fd cell = copy_namespace(model_);
        if (files.empty()) return cell;
        const std::string bounds = "mode=755,nr_inodes=64,size=" + std::to_string(room + (4 * kib));
        check(::mount("vm", "/vm", "tmpfs", MS_NOSUID, bounds.c_str()), "make a VM's part of its jail");
        attach(files, mounts, MS_NOEXEC);
        return cell;
    });
}

void Jail::add_files(pid_t vmm, const std::vector<JailFile>& files) {
    on_own_thread([&] {
        const std::vector<Fd> mounts = take_mounts(files);
        const Fd cell = open_file("/proc/" + std::to_string(vmm) + "/ns/mnt", O_RDONLY);
        check(::unshare(CLONE_FS), "unshare");
        check(::setns(cell.get(), CLONE_NEWNS), "enter a jail");
        attach(files, mounts, MS_NOEXEC);
    });
}

std::vector<JailFile> with_libraries(const std::vector<Path>& programs) {
    std::set<Path> paths(programs.begin(), programs.end());
    std::vector<std::string> command{"ldd"};
    command.insert(command.end(), programs.begin(), programs.end());
    run_program(command, after(60s), [&](std::string_view line) {
        const std::size_t start = line.find('/');
        const std::size_t end = line.rfind(" (0x");
        if (start < end && end != std::string_view::npos) paths.emplace(line.substr(start, end - start));
    });
    if (fs::exists("/etc/ld.so.cache")) paths.emplace("/etc/ld.so.cache");
    std::vector<JailFile> files;
    files.reserve(paths.size());
    for (const Path& path : paths) files.push_back({path, path});
    return files;
}

}  // namespace berth::vmm
