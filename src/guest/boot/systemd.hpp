// Runs the disk's systemd as the first process of a PID namespace, which commands join.
//
// The agent stays the VM's PID 1, out of their sight, and systemd stays within the workload's cgroup.
#pragma once

#include <optional>

#include "base/time.hpp"
#include "guest/core/workload.hpp"

namespace berth::guest {

class Systemd {
public:
    explicit Systemd(Workload& workload) : workload_(workload) {}

    static bool is_installed();

    /// Does nothing if it runs. It has yet to boot when this returns.
    void start();

    std::optional<pid_t> pid() const { return pid_; }

    /// Its namespace ends with it, as after `reboot`, so it is started again.
    void exited(int status);

    /// journald remembers the ids of the machine and the boot, by which journalctl then looks for entries.
    void renew_journal() const;

    static constexpr int halt_signal = 37;  ///< SIGRTMIN+3.

private:
    Workload& workload_;
    ProcessTree tree_;
    std::optional<pid_t> pid_;
    Deadline started_at_;
};

}  // namespace berth::guest
