// Follows one process's output to its exit, across suspends and snapshots, with no gap or repeat that it does not
// report.
#pragma once

#include <variant>

#include "control/guest/sessions.hpp"

namespace berth::control {

namespace output {
struct Started {
    int pid = 0;
};
struct Chunk {
    int descriptor = 1;
    std::int64_t sequence = 0;
    std::string frame;

    std::string_view bytes() const { return std::string_view(frame).substr(channel::output_prefix_size); }
};
struct Interrupted {};
struct Reconnected {};

/// Nothing happened before the deadline.
struct Quiet {};

using Event = std::variant<Started, Chunk, channel::Gap, Exit, Interrupted, Reconnected, Quiet>;
}  // namespace output

class ProcessReader {
public:
    /// `session`, if it exists, is kept informed.
    struct Target {
        Caller caller;
        SandboxId sandbox;
        ProcessId process;
        std::optional<Command> start;
        std::int64_t after = 0;
        bool has_session = false;
        std::string key_id = caller.key_id;  ///< Revoking it ends the reading.
    };

    ProcessReader(Context& context, GuestAccess& access, ActivityLog& activity_log, Sessions& sessions, Target target);

    /// Call it first. It starts the process, if it is to be started.
    Task<> connect();

    /// `Exit` is the last event. Throws if the process cannot be started, is unknown, or is lost.
    Task<output::Event> next(Deadline deadline);

    const Sandbox& sandbox() const { return sandbox_; }
    const ProcessId& process() const { return target_.process; }

private:
    channel::Request request(const Sandbox& sandbox) const;
    void adopt(GuestAccess::Opened opened);
    std::optional<output::Event> interpret(channel::Frame frame);
    Task<> update_session(std::function<void(Session&)> change);

    Context& context_;
    GuestAccess& access_;
    ActivityLog& activity_;
    Target target_;
    Sessions::Guard guard_;
    Sandbox sandbox_;
    std::unique_ptr<channel::Stream> stream_;
    ScopeExit in_use_;
    bool started_ = false;
    bool greeted_ = false;
    bool may_rewind_ = true;  ///< Only the position that the client gave can lie past the end.
};

}  // namespace berth::control
