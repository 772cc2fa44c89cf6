// Tells the host which blocks of a drive are free, so that it can take them back without reading the filesystem.
#pragma once

#include "guest/streams/bridges.hpp"

namespace berth::guest {

class Trimmer {
public:
    Trimmer(HostLink& host, Bridges& bridges);

    void start(StreamId stream, const channel::Trim& request);
    void child_exited(pid_t pid, int status);

    /// Thaws what a killed child has left frozen, once the host cannot be at work on it. Returns when that will be.
    std::optional<Deadline> tick();

    /// Likewise at once, for a request that the host makes only when it has ended its trim.
    void thaw_orphans();

private:
    HostLink& host_;
    Bridges& bridges_;

    /// Not the workload's, which may be frozen or full.
    ProcessTree cgroup_;

    /// For each drive, what the host holds beyond the files and cannot free, such as the journal.
    std::map<std::size_t, std::int64_t> overhead_;

    std::map<pid_t, std::size_t> children_;
    std::map<std::size_t, Deadline> orphans_;
};

}  // namespace berth::guest
