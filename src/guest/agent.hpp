// Serves the host's requests and reaps orphans, for as long as the guest lives.
#pragma once

#include "guest/boot/identity.hpp"
#include "guest/boot/network.hpp"
#include "guest/core/trust.hpp"
#include "guest/files/change_monitor.hpp"
#include "guest/files/polled_watchers.hpp"
#include "guest/process/process_table.hpp"
#include "guest/process/usage_log.hpp"
#include "guest/streams/bridges.hpp"
#include "guest/streams/zeros.hpp"

namespace berth::guest {

class Agent {
public:
    explicit Agent(Trust trust);

    [[noreturn]] void run();

private:
    void serve(StreamId stream, const channel::Request& request);
    void serve_files(StreamId stream, const channel::Request& request);
    void resume(const channel::Resume& request);
    void start_sync(StreamId stream);
    void reap();

    bool has_shut_down_ = false;
    Trust trust_;
    Poller poller_;
    Workload workload_;
    IdentityFiles identity_;
    RandomPool random_;
    OutsideConnections connections_;
    HostLink host_;
    ProcessTable processes_;
    ProcessTree helpers_;
    Bridges bridges_;
    ChangeMonitor monitor_;
    PolledWatchers watchers_{poller_, host_};
    Zeros zeros_{host_};
    UsageLog usage_;
    Fd child_signals_;
    ScopeExit child_watch_;
    std::map<pid_t, StreamId> syncs_;
    std::optional<Deadline> frozen_at_;
};

}  // namespace berth::guest
