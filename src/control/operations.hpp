// The queue of operations. It lives in the store; each sandbox with work has one task that runs its operations in
// order.
#pragma once

#include "control/execution.hpp"

namespace berth::control {

/// Adds an operation to a sandbox's queue, within a transaction. Throws `rate_limited` if the queue is full.
Operation enqueue(store::Sql& sql, const Sandbox& sandbox, Action action, OperationInput input = {});

class Operations {
public:
    Operations(const Executor& executor, ExecutionContext services) : services_(services), tasks_(executor) {}

    /// Call after the transaction that enqueued something.
    void kick(const SandboxId& id);

    /// Adds the activity that is not stored yet to a sandbox, just before an automatic action on it.
    void set_activity_source(std::function<void(Sandbox&)> source) { add_activity_ = std::move(source); }

    /// Keeps memory for a create until it runs.
    void promise(const SandboxId& id, Reservation memory) { promised_[id] = std::move(memory); }

    struct Death {
        VmId vm;
        std::string why;
        std::optional<std::int64_t> generation;  ///< If it is known, and the VM may have been booted again since.
    };

    /// Marks the sandbox as failed, in turn with its operations.
    void report_death(const SandboxId& id, Death death);

    /// Looks for work that another process has left.
    Task<> kick_all();

    /// What tells other replicas to `kick` a sandbox, with its id behind.
    static constexpr std::string_view work_topic = "work ";

    /// Returns the operation once `satisfied` accepts it, or as it is at the deadline.
    Task<Operation> await(Caller caller, OperationId id, Deadline deadline,
                          std::function<bool(const Operation&)> satisfied = &Operation::finished);

    /// Waits for its end, and throws its failure.
    Task<Operation> succeed(Caller caller, OperationId id);

    Task<bool> join(Deadline deadline) { return tasks_.join(deadline); }

private:
    using Deaths = std::map<VmId, Death>;

    Task<> drain(SandboxId id);
    Task<> run_next(SandboxId id);
    Task<> offer_to_others(SandboxId id);

    ExecutionContext services_;
    TaskGroup tasks_;
    std::function<void(Sandbox&)> add_activity_;
    std::map<SandboxId, bool> lanes_;  ///< Whether there may be more to do.
    std::map<SandboxId, Reservation> promised_;
    std::map<SandboxId, Deaths> deaths_;
};

}  // namespace berth::control
