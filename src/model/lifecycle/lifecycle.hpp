// The lifecycle rules: what each action does to a sandbox in each state.
#pragma once

#include "base/record.hpp"

namespace berth {

/// A sandbox rests in `creating` or one of the next five. The others only show that an action is under way.
BERTH_ENUM(State, creating, running, paused, suspended, stopped, failed, starting, pausing, resuming, suspending,
           restoring, stopping, deleting, deleted)

BERTH_ENUM(Action, create, update, remove, pause, resume, suspend, restore, wake, start, stop, kill, checkpoint,
           snapshot, fork, rollback, enable_snapshots, disable_snapshots)

BERTH_ENUM(SnapshotType, full, disk)

/// The word that the API uses: `delete` for `remove`.
std::string verb_of(Action action);

struct Situation {
    State state = State::creating;
    bool has_disk = false;  ///< False until a create has succeeded.
};

/// What, besides the action, decides its outcome.
struct Variant {
    SnapshotType snapshot = SnapshotType::full;  ///< The kind taken, or rolled back to.
    bool restart = false;                        ///< Whether a rollback starts the sandbox.
};

struct Plan {
    State target = State::running;
    std::optional<State> shown;  ///< The state on display meanwhile.
    bool already_done = false;
};

/// Throws `conflict` if the action does not apply.
Plan plan(Situation situation, Action action, Variant variant = {});

/// The error for a request that needs a running guest.
Error not_running(const SandboxId& id, State state);

}  // namespace berth
