// The cgroups that hold everything but the agent. Their limits keep memory, pids and CPU time back for it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/fd.hpp"

namespace berth::guest {

/// The cgroup of one command and all its descendants.
struct ProcessTree {
    std::string name;
    Fd directory;

    /// False if the tree is gone.
    bool kill() const;
};

class Workload {
public:
    Workload();

    void set_frozen(bool frozen);
    std::int64_t cpu_micros() const;

    ProcessTree make_tree();

    /// False while the tree has a process.
    bool remove_tree(const ProcessTree& tree) const;

private:
    Fd directory_;
    Fd freeze_;
    Fd statistics_;
    bool frozen_ = false;
    std::int64_t pids_per_tree_ = 0;
    std::uint64_t trees_made_ = 0;
};

}  // namespace berth::guest
