// The way to a sandbox's guest: waits for one that is on its way to running, and wakes one whose policy allows that.
#pragma once

#include "channel/conduit.hpp"
#include "channel/file_messages.hpp"
#include "control/lifecycle/operations.hpp"

namespace berth::control {

/// With the defaults of the sandbox's template.
channel::Request file_request(const Sandbox& sandbox, channel::Call which, channel::FileCall call);

class GuestAccess {
public:
    struct Opened {
        Sandbox sandbox;
        std::unique_ptr<channel::Stream> stream;
    };

    /// Makes the request from the sandbox as it is by then.
    using RequestMaker = std::function<channel::Request(const Sandbox&)>;

    GuestAccess(Context& context, Fleet& fleet, Operations& operations, ActivityLog& activity_log)
        : context_(context), fleet_(fleet), operations_(operations), activity_(activity_log) {}

    /// Throws `sandbox_not_running` unless it runs or is about to. Does not wait.
    Task<> admit(Caller caller, SandboxId id, Activity activity);

    /// Throws `sandbox_not_running` likewise.
    Task<Opened> open(Caller caller, SandboxId id, Activity activity, RequestMaker make_request);

    /// For a stream that Berth itself cut: waits while the sandbox is paused or suspended, without waking it. Nothing
    /// at the deadline. Throws once its processes are no longer those of `lineage`.
    Task<std::optional<Opened>> reopen(Caller caller, SandboxId id, std::int64_t lineage, channel::Request request,
                                       Deadline deadline);

    /// A request with one reply.
    Task<json::value> call(Caller caller, SandboxId id, channel::Request request);

    /// Likewise, for a sandbox that runs. It does not count as use.
    Task<json::value> observe(Sandbox sandbox, channel::Request request);

    // Their traffic counts as access.
    Task<channel::Conduit> open_files(Caller caller, SandboxId id, channel::Call which, channel::FileCall call);
    /// Throws `upstream_error` if nothing listens.
    Task<channel::Conduit> open_port(Caller caller, SandboxId id, std::uint16_t port);

private:
    channel::Conduit in_use(Opened opened);
    struct View;

    Task<View> look(const Caller& caller, const SandboxId& id);
    Task<std::optional<OperationId>> get_under_way(const View& view, Activity activity);
    Task<std::unique_ptr<channel::Stream>> try_open(const Sandbox& sandbox, channel::Request request);

    Context& context_;
    Fleet& fleet_;
    Operations& operations_;
    ActivityLog& activity_;
};

}  // namespace berth::control
