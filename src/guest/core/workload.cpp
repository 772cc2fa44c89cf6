#include "guest/core/workload.hpp"

#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <array>

#include "base/error.hpp"
#include "base/fs/files.hpp"

namespace berth::guest {
namespace {

constexpr const char* workload_path = "/sys/fs/cgroup/workload";

/// Retained output and the agent's own needs.
constexpr std::int64_t reserved_memory = 56 * mib;
constexpr std::int64_t reserved_pids = 256;
constexpr std::int64_t max_leftover = 2 * mib;

bool write_setting(const Fd& directory, const char* name, std::string_view value) {
    const Fd file(::openat(directory.get(), name, O_WRONLY | O_CLOEXEC));
    return file && ::write(file.get(), value.data(), value.size()) >= 0;
}

std::int64_t number_in(const Path& path, std::string_view key = "") {
    return number_after(read_file(path), key).value_or(0);
}

std::int64_t number_in(const Fd& file, std::string_view key) {
    std::array<char, 256> text{};
    std::ignore = ::pread(file.get(), text.data(), text.size() - 1, 0);
    return number_after(text.data(), key).value_or(0);
}

/// Has a tree count from now on. False if the kernel cannot forget a peak, as before Linux 6.12, or if the tree still
/// holds page cache, which would blur the next command's peak.
bool restart_counts(ProcessTree& tree) {
    if (::write(tree.peak.get(), "0", 1) < 0) return false;
    tree.before = {};
    tree.before = tree.usage();
    return tree.before.peak_memory_bytes <= max_leftover;
}

/// Whether the cgroup whose `cgroup.events` this is has no process, and is not frozen.
bool is_vacant(const Fd& events) {
    std::array<char, 64> text{};
    std::ignore = ::pread(events.get(), text.data(), text.size() - 1, 0);
    return std::string_view(text.data()) == "populated 0\nfrozen 0\n";
}

}  // namespace

bool ProcessTree::kill() const { return write_setting(directory, "cgroup.kill", "1"); }

TreeUsage ProcessTree::usage() const {
    return {number_in(cpu, "usage_usec") - before.cpu_micros, number_in(peak, ""),
            number_in(memory_events, "oom_kill ") - before.oom_kills};
}

Workload::Workload() {
    const Path path = workload_path;
    write_file(path.parent_path() / "cgroup.subtree_control", "+memory +pids +cpu");
    std::filesystem::create_directory(path);
    directory_ = open_file(path, O_RDONLY | O_DIRECTORY);
    freeze_ = open_file(path / "cgroup.freeze", O_WRONLY);
    statistics_ = open_file(path / "cpu.stat", O_RDONLY);
    events_ = open_file(path / "cgroup.events", O_RDONLY);

    const std::int64_t memory = number_in("/proc/meminfo", "MemAvailable:") * kib;
    write_file(path / "memory.max", std::to_string(memory - reserved_memory));
    const std::int64_t pids =
        std::min(number_in("/proc/sys/kernel/threads-max"), number_in("/proc/sys/kernel/pid_max")) - reserved_pids;
    write_file(path / "pids.max", std::to_string(pids));
    // Half, so that another command can still start beside a fork bomb.
    pids_per_tree_ = pids / 2;
    write_file(path / "cgroup.subtree_control", "+memory +pids");
    touches_ = Fd(check(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC), "watch the cgroups"));
    check(::inotify_add_watch(touches_.get(), workload_path, IN_CLOSE_WRITE), "watch the cgroups");
}

void Workload::set_frozen(bool frozen) {
    // With nothing to freeze, no copy of this guest has to start by thawing it.
    if (frozen == frozen_ || (frozen && is_vacant(events_))) return;
    write_at(freeze_, frozen ? "1" : "0", 0);
    frozen_ = frozen;
}

std::int64_t Workload::cpu_micros() const { return number_in(statistics_, "usage_usec"); }

void Workload::watch_newest(const ProcessTree& tree) {
    ::inotify_rm_watch(touches_.get(), newest_watch_);
    std::array<char, 4 * kib> events;
    while (::read(touches_.get(), events.data(), events.size()) > 0) {
    }
    newest_watch_ =
        ::inotify_add_watch(touches_.get(), (Path(workload_path) / tree.name).c_str(), IN_OPEN | IN_ATTRIB | IN_CREATE);
}

/// Root may have changed its limits. And some kernels kill a process that is cloned into a cgroup which was once
/// killed.
bool Workload::is_as_new(const ProcessTree& tree) const {
    int touched = 1;
    ::ioctl(touches_.get(), FIONREAD, &touched);
    return touched == 0 && newest_watch_ >= 0 && tree.name == std::to_string(trees_made_) && is_vacant(tree.events);
}

ProcessTree Workload::make_tree() {
    ProcessTree spare = std::exchange(spare_, {});
    if (spare.directory && is_as_new(spare) && restart_counts(spare)) return spare;
    if (spare.directory) ::unlinkat(directory_.get(), spare.name.c_str(), AT_REMOVEDIR);
    ProcessTree tree{std::to_string(++trees_made_)};
    check(::mkdirat(directory_.get(), tree.name.c_str(), 0755), "create the command's cgroup");
    tree.directory = Fd(check(::openat(directory_.get(), tree.name.c_str(), O_PATH | O_CLOEXEC), "open its cgroup"));
    tree.events = Fd(::openat(tree.directory.get(), "cgroup.events", O_RDONLY | O_CLOEXEC));
    tree.cpu = Fd(::openat(tree.directory.get(), "cpu.stat", O_RDONLY | O_CLOEXEC));
    tree.peak = Fd(::openat(tree.directory.get(), "memory.peak", O_RDWR | O_CLOEXEC));
    if (!tree.peak) tree.peak = Fd(::openat(tree.directory.get(), "memory.peak", O_RDONLY | O_CLOEXEC));
    tree.memory_events = Fd(::openat(tree.directory.get(), "memory.events", O_RDONLY | O_CLOEXEC));
    write_setting(tree.directory, "pids.max", std::to_string(pids_per_tree_));
    watch_newest(tree);
    return tree;
}

void Workload::delegate_controllers() const {
    const std::string controllers = "+memory +cpu +cpuset +io";
    write_file(Path(workload_path).parent_path() / "cgroup.subtree_control", controllers);
    write_setting(directory_, "cgroup.subtree_control", controllers);
}

void Workload::release_tree(ProcessTree& tree) {
    if (is_as_new(tree)) {
        spare_ = std::exchange(tree, {});
    } else if (::unlinkat(directory_.get(), tree.name.c_str(), AT_REMOVEDIR) == 0 || errno != EBUSY) {
        tree = {};
    }
}

}  // namespace berth::guest
