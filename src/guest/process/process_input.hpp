// The standard input of one command: what waits for it to read, and the callers who wait for that.
#pragma once

#include "guest/core/host_link.hpp"

namespace berth::guest {

class ProcessInput {
public:
    ProcessInput(Poller& poller, HostLink& host) : poller_(poller), host_(host) {}

    /// Without this, the input has ended from the start.
    void open(Fd fd, bool terminal);

    /// `caller` gets a reply once the process has taken it all.
    void write(const channel::WriteInput& request, std::optional<StreamId> caller);

    /// Drops what is waiting.
    void close();

private:
    void flush();

    Poller& poller_;
    HostLink& host_;
    Fd fd_;
    ScopeExit watch_;
    bool terminal_ = false;
    bool in_line_ = false;
    bool ending_ = false;
    std::int64_t received_ = 0;
    std::string pending_;
    std::vector<StreamId> callers_;
};

}  // namespace berth::guest
