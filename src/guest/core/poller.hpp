// The agent's event loop: one thread, which never blocks on anything that a workload controls.
#pragma once

#include <sys/epoll.h>

#include <functional>
#include <map>
#include <optional>

#include "base/fs/fd.hpp"
#include "base/scope_exit.hpp"
#include "base/time.hpp"

namespace berth::guest {

class Poller {
public:
    Poller();

    /// Calls `handler` on `events` until the result goes away, which must happen before `fd` closes.
    ScopeExit watch(const Fd& fd, std::uint32_t events, std::function<void()> handler);

    /// Waits once, and runs the handlers that are due.
    void poll(std::optional<Deadline> deadline);

private:
    Fd epoll_;
    std::map<std::uint64_t, std::function<void()>> handlers_;
    std::uint64_t last_key_ = 0;
};

}  // namespace berth::guest
