// The events of a sandbox's operations, for any number of listeners. Each change is read once for all of them.
#pragma once

#include <deque>

#include "control/core/context.hpp"

namespace berth::control {

class OperationFeeds {
    struct Feed;

public:
    struct Event {
        std::shared_ptr<const Operation> operation;
        std::size_t index = 0;  ///< Into its events.
    };

    class Listener {
    public:
        /// The events since the last call. None at the deadline.
        Task<std::vector<Event>> next(Deadline deadline);

    private:
        friend class OperationFeeds;

        std::shared_ptr<Feed> feed_;
        std::vector<Event> backlog_;
        std::size_t position_ = 0;
    };

    explicit OperationFeeds(Context& context) : context_(context) {}

    /// It begins with all events of the operations that have not ended. Throws unless the caller reaches the sandbox.
    Task<Listener> listen(Caller caller, SandboxId id);

private:
    Context& context_;
    std::map<SandboxId, std::weak_ptr<Feed>> feeds_;
};

}  // namespace berth::control
