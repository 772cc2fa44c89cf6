// Watches that the host asks about now and then. Their events wait in the kernel, which bounds them.
#pragma once

#include "guest/core/helper.hpp"
#include "guest/core/host_link.hpp"

namespace berth::guest {

class PolledWatchers {
public:
    PolledWatchers(Poller& poller, HostLink& host) : poller_(poller), host_(host) {}

    /// Replies to `caller` with the watcher's number once it is ready.
    void add(StreamId caller, Helper helper);

    /// Some of the events that wait. These two throw `not_found`.
    json::array poll(std::int64_t number);
    void remove(std::int64_t number);

private:
    struct Watcher {
        Helper helper;
        ScopeExit watch;
    };

    Watcher& find(std::int64_t number);
    void greet(StreamId caller, std::int64_t number);

    Poller& poller_;
    HostLink& host_;
    std::map<std::int64_t, Watcher> watchers_;
    std::int64_t last_number_ = 0;
};

}  // namespace berth::guest
