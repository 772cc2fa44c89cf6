// Serves the host's requests and reaps orphans, for as long as the guest lives.
#pragma once

#include "guest/identity.hpp"
#include "guest/network.hpp"
#include "guest/process_table.hpp"

namespace berth::guest {

class Agent {
public:
    Agent();

    [[noreturn]] void run();

private:
    void serve(StreamId stream, const channel::Request& request);
    void resume(const channel::Resume& request);
    void start_sync(StreamId stream);
    void reap();

    Poller poller_;
    Workload workload_;
    IdentityFiles identity_;
    RandomPool random_;
    OutsideConnections connections_;
    HostLink host_;
    ProcessTable processes_;
    Fd child_signals_;
    ScopeExit child_watch_;
    std::map<pid_t, StreamId> syncs_;
    std::optional<Deadline> frozen_at_;
};

}  // namespace berth::guest
