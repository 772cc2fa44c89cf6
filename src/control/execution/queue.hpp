// A sandbox's queue of operations, as rows. All of these run within a transaction.
#pragma once

#include "store/queries/sandbox_queries.hpp"

namespace berth::control {

/// An operation that has been claimed.
struct Job {
    Operation operation;
    Sandbox sandbox;
    Plan plan;
    std::optional<Snapshot> source;  ///< The snapshot that a create or a rollback starts from.
};

inline bool takes_snapshot(Action action) { return action == Action::snapshot || action == Action::checkpoint; }

/// Adds an operation. Throws `rate_limited` if the queue is full.
Operation enqueue(store::Sql& sql, const Sandbox& sandbox, Action action, OperationInput input = {},
                  OperationId id = {});

/// Queues an update that works the sandbox's effective policy out anew, and gives that to its VM.
Operation enqueue_policy_refresh(store::Sql& sql, const Sandbox& sandbox, std::string actor = "");

/// Claims the next of a sandbox's operations. Those that need no work, or cannot run, end here, and stay in `queue`.
std::optional<Job> claim_next(store::Sql& sql, std::vector<Operation>& queue);

/// Ends an operation.
void conclude(store::Sql& sql, Operation& operation, const std::optional<Error>& failure);

/// The same, for a caller that has the sandbox at hand. It writes that too.
void conclude(store::Sql& sql, Operation& operation, const std::optional<Error>& failure,
              std::optional<Sandbox> sandbox);

}  // namespace berth::control
