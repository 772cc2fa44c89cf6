// A cgroup for each VMM and each gateway, under version 1 or 2. All calls block.
#pragma once

#include <map>

#include "base/process/subprocess.hpp"

namespace berth {

struct CgroupLimits {
    std::int64_t cpu_percent = 0;  ///< Of one core.
    std::int64_t memory = 0;
    std::int64_t tasks = 0;
};

/// A limit of 0 is none.
struct CgroupUsage {
    CgroupLimits limits;
    std::int64_t cpu_micros = 0;
    std::int64_t memory = 0;
    std::int64_t tasks = 0;
};

struct Cgroup {
    bool unified = false;
    std::map<std::string, Path> directories;  ///< By controller: cpu, cpuacct, memory and pids.

    /// The one that a process is in. Throws if the host has not mounted those controllers.
    static Cgroup of(pid_t pid);

    Cgroup below(const Path& name) const;
    CgroupUsage usage() const;
};

constexpr std::int64_t cpu_period_micros = 100'000;

/// An installation's subtree. A file in the data directory says where each server put it.
class Cgroups {
public:
    /// `parent` is a path from the top of the hierarchy, `auto` or `none`. Only for a path does it throw on failure.
    Cgroups(const Path& data_dir, const std::string& parent);

    /// Why there are no limits, if there are none.
    const std::string& obstacle() const { return obstacle_; }

    CgroupEntry make(const std::string& name, const CgroupLimits& limits) const;

    /// Once its processes have ended.
    void remove(const std::string& name) const;

    /// Removes each that has no process, and with `subtree` that too.
    void sweep(bool subtree = false) const;

    /// Whether a server could make cgroups here, as far as looking can tell.
    static std::string foreseen_obstacle();

private:
    void settle_in(const Cgroup& parent);

    Path record_;
    std::string name_;
    std::vector<std::string> known_;  ///< The directories of this subtree, and those of earlier servers.
    Cgroup subtree_;
    std::string obstacle_;
};

}  // namespace berth
