#include "guest/workload.hpp"

#include <sys/stat.h>

#include <array>

#include "base/error.hpp"
#include "base/files.hpp"

namespace berth::guest {
namespace {

/// Retained output and the agent's own needs.
constexpr std::int64_t reserved_memory = 56 * mib;
constexpr std::int64_t reserved_pids = 256;

bool write_setting(const Fd& directory, const char* name, std::string_view value) {
    const Fd file(::openat(directory.get(), name, O_WRONLY | O_CLOEXEC));
    return file && ::write(file.get(), value.data(), value.size()) >= 0;
}

std::int64_t number_in(const Path& path, std::string_view key = "") {
    return number_after(read_file(path), key).value_or(0);
}

}  // namespace

bool ProcessTree::kill() const { return write_setting(directory, "cgroup.kill", "1"); }

Workload::Workload() {
    const Path path = "/sys/fs/cgroup/workload";
    write_file(path.parent_path() / "cgroup.subtree_control", "+memory +pids +cpu");
    std::filesystem::create_directory(path);
    directory_ = open_file(path, O_RDONLY | O_DIRECTORY);
    freeze_ = open_file(path / "cgroup.freeze", O_WRONLY);
    statistics_ = open_file(path / "cpu.stat", O_RDONLY);

    const std::int64_t memory = number_in("/proc/meminfo", "MemAvailable:") * kib;
    write_file(path / "memory.max", std::to_string(memory - reserved_memory));
    const std::int64_t pids =
        std::min(number_in("/proc/sys/kernel/threads-max"), number_in("/proc/sys/kernel/pid_max")) - reserved_pids;
    write_file(path / "pids.max", std::to_string(pids));
    // Half, so that another command can still start beside a fork bomb.
    pids_per_tree_ = pids / 2;
    write_file(path / "cgroup.subtree_control", "+pids");
}

void Workload::set_frozen(bool frozen) {
    if (frozen != frozen_) write_at(freeze_, frozen ? "1" : "0", 0);
    frozen_ = frozen;
}

std::int64_t Workload::cpu_micros() const {
    std::array<char, 64> text{};
    std::ignore = ::pread(statistics_.get(), text.data(), text.size() - 1, 0);
    return number_after(text.data(), "usage_usec").value_or(0);
}

ProcessTree Workload::make_tree() {
    ProcessTree tree{std::to_string(++trees_made_), {}};
    check(::mkdirat(directory_.get(), tree.name.c_str(), 0755), "create the command's cgroup");
    tree.directory = Fd(check(::openat(directory_.get(), tree.name.c_str(), O_PATH | O_CLOEXEC), "open its cgroup"));
    write_setting(tree.directory, "pids.max", std::to_string(pids_per_tree_));
    return tree;
}

bool Workload::remove_tree(const ProcessTree& tree) const {
    return ::unlinkat(directory_.get(), tree.name.c_str(), AT_REMOVEDIR) == 0 || errno != EBUSY;
}

}  // namespace berth::guest
