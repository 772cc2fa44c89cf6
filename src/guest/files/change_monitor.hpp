// Remembers which files have changed lately, whether or not anyone is listening.
#pragma once

#include "channel/file_messages.hpp"
#include "guest/core/helper.hpp"
#include "guest/core/host_link.hpp"

namespace berth::guest {

class ChangeMonitor {
public:
    ChangeMonitor(Poller& poller, HostLink& host) : poller_(poller), host_(host) {}

    /// Takes over from the last watcher. `caller` gets a reply once this one is ready.
    void start(StreamId caller, Helper watcher);
    void stop();

    /// Runs in a helper, on its copy of the memory.
    channel::MonitorState report(const channel::FileCall& call, const HelperLink& link) const;

private:
    void receive();
    void note(const FileEvent& event);

    Poller& poller_;
    HostLink& host_;
    Helper watcher_;
    ScopeExit watch_;
    StreamId caller_ = 0;
    channel::MonitorState state_;
    std::int64_t lost_through_ = -1;
    std::map<std::int64_t, ChangedFile> by_age_;
    std::map<std::string, std::int64_t> by_path_;
    std::size_t weight_ = 0;
};

}  // namespace berth::guest
