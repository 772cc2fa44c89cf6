// Runs the queued operations. Each sandbox with work has one task, its lane, which runs its operations in order.
#pragma once

#include "control/execution/execution.hpp"
#include "control/lifecycle/activity_log.hpp"
#include "control/telemetry/tracer.hpp"

namespace berth::control {

class Operations {
public:
    Operations(ExecutionServices services, Claims& claims, ActivityLog& activity, Tracer& tracer)
        : services_(services), context_(services.context), claims_(claims), activity_(activity), tracer_(tracer) {}

    /// Has the sandbox's lane look at its queue. The commit of a new operation does that by itself.
    void kick(const SandboxId& id);

    /// Looks for work that another process has left.
    Task<> kick_all();

    /// Keeps room for an operation until it runs. The result withdraws the promise, unless it has been confirmed.
    ScopeExit promise(const SandboxId& id, const OperationId& operation, Reservation room);

    /// The operation has been stored. Its promise now ends with the lane, in case another replica runs it.
    void confirm_promise(const OperationId& operation);

    struct Death {
        VmId vm;
        std::string why;
        std::int64_t generation = 0;  ///< The VM may have been booted again since.
        State state = State::failed;
    };

    /// Puts the sandbox into that state, in turn with its operations.
    void report_death(const SandboxId& id, Death death);

    /// What tells other replicas to `kick` a sandbox, with its id behind.
    static constexpr std::string_view work_topic = "work ";

    /// Returns the operation once `satisfied` accepts it, or as it is at the deadline.
    Task<Operation> await(Caller caller, OperationId id, Deadline deadline,
                          std::function<bool(const Operation&)> satisfied = &Operation::finished);

    /// Waits for its end, and throws its failure.
    Task<Operation> succeed(Caller caller, OperationId id);

    /// False if some lane still runs at the deadline.
    Task<bool> await_idle(Deadline deadline);

private:
    struct Promise {
        SandboxId sandbox;
        Reservation room;
        bool confirmed = false;
    };

    using Deaths = std::map<VmId, Death>;

    Task<> run_lane(SandboxId id);
    Task<std::optional<Job>> claim(SandboxId id);
    Task<> run_next(SandboxId id);
    Task<> offer_to_peers(SandboxId id);
    Task<> note_end(const Operation& operation, const Timeline& timeline);

    ExecutionServices services_;
    Context& context_;
    Claims& claims_;
    ActivityLog& activity_;
    Tracer& tracer_;
    std::optional<Timestamp> running_since_;
    std::map<SandboxId, bool> lanes_;  ///< Whether there may be more to do.
    Signal lane_ended_;
    std::map<OperationId, std::shared_ptr<const Transition>> running_;  ///< Each has its operation as last committed.
    std::map<OperationId, Promise> promised_;
    std::map<SandboxId, Deaths> deaths_;
};

}  // namespace berth::control
