// The cgroups that hold everything but the agent. Their limits keep memory, pids and CPU time back for it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/fs/fd.hpp"

namespace berth::guest {

/// What the processes of a cgroup have used.
struct TreeUsage {
    std::int64_t cpu_micros = 0;
    std::int64_t peak_memory_bytes = 0;
    std::int64_t oom_kills = 0;
};

/// The cgroup of one command and all its descendants.
struct ProcessTree {
    std::string name;
    Fd directory;
    Fd events;

    // They are opened at once, since a later open would count as a touch.
    Fd cpu;
    Fd peak;
    Fd memory_events;
    TreeUsage before;  ///< That of the commands which it has served already.

    /// Since `before`.
    TreeUsage usage() const;

    /// False if the tree is gone.
    bool kill() const;
};

class Workload {
public:
    Workload();

    const Fd& cgroup() const { return directory_; }

    void set_frozen(bool frozen);
    std::int64_t cpu_micros() const;

    ProcessTree make_tree();

    /// For an init that limits its services' CPU time and I/O. Each later command costs a little more.
    void delegate_controllers() const;

    /// Leaves `tree` without a directory, unless it still has a process.
    void release_tree(ProcessTree& tree);

private:
    void watch_newest(const ProcessTree& tree);
    bool is_as_new(const ProcessTree& tree) const;

    Fd directory_;
    Fd freeze_;
    Fd statistics_;
    Fd events_;

    /// Making and removing a cgroup takes a good part of a short command's time.
    ProcessTree spare_;
    Fd touches_;  ///< Has an event once anybody has touched the newest tree, or written to the cgroup above it.
    int newest_watch_ = -1;
    bool frozen_ = false;
    std::int64_t pids_per_tree_ = 0;
    std::uint64_t trees_made_ = 0;
};

}  // namespace berth::guest
