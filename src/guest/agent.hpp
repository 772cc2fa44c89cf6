// Serves the host's requests and reaps orphans, for as long as the guest lives.
#pragma once

#include "guest/boot/identity.hpp"
#include "guest/boot/network.hpp"
#include "guest/boot/step_mounts.hpp"
#include "guest/boot/systemd.hpp"
#include "guest/core/thrash_guard.hpp"
#include "guest/files/change_monitor.hpp"
#include "guest/files/polled_watchers.hpp"
#include "guest/process/process_table.hpp"
#include "guest/process/supervisor.hpp"
#include "guest/process/usage_log.hpp"
#include "guest/reclaim/balloon.hpp"
#include "guest/reclaim/trimmer.hpp"
#include "guest/streams/bridges.hpp"
#include "guest/streams/zeros.hpp"
#include "guest/trust/exec_watch.hpp"
#include "guest/trust/trust.hpp"

namespace berth::guest {

class Agent {
public:
    explicit Agent(Trust trust);

    [[noreturn]] void run();

private:
    void serve(StreamId stream, const channel::Request& request);
    void serve_files(StreamId stream, const channel::Request& request);
    void resume(const channel::Resume& request);
    void write_hostname();
    void thaw();
    void shut_down_all();
    void start_sync(StreamId stream, void (*work)());
    void reap();

    bool has_shut_down_ = false;
    bool builds_ = false;
    Trust trust_;
    Poller poller_;
    Workload workload_;
    ThrashGuard thrashing_{poller_, workload_.cgroup()};
    IdentityFiles identity_;
    RandomPool random_;
    OutsideConnections connections_;
    HostLink host_;
    ProcessTable processes_;
    Supervisor supervisor_{processes_};
    Systemd systemd_{workload_};
    ProcessTree helpers_;
    ExecWatch executions_{poller_, trust_, helpers_};
    StepMounts step_mounts_;
    Bridges bridges_;
    Trimmer trimmer_{host_, bridges_};
    Balloon balloon_;
    ChangeMonitor monitor_;
    PolledWatchers watchers_{poller_, host_};
    Zeros zeros_{host_};
    UsageLog usage_;
    Fd child_signals_;
    ScopeExit child_watch_;
    std::map<pid_t, StreamId> syncs_;
    std::optional<Deadline> frozen_at_;
    std::optional<std::string> new_hostname_;  ///< Until it is in /etc/hosts.
};

}  // namespace berth::guest
