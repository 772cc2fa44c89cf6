// Automatic actions: the idle policy and periodic snapshots. They are ordinary operations, queued when they fall due.
//
// Deadlines are in the store, so they survive a restart. Activity reaches the store within a second.
#pragma once

#include "control/operations.hpp"

namespace berth::control {

class Scheduler {
public:
    Scheduler(Context& context, Operations& operations);

    void start();

    void touch(const SandboxId& id, Activity activity);

    /// The sandbox counts as in use by a command until the result goes away.
    ScopeExit hold(const SandboxId& id);

    /// Adds the activity that is not stored yet.
    void bring_up_to_date(Sandbox& sandbox) const;

    Task<> store_activity();

private:
    Task<> keep_schedule();
    Task<> keep_activity();
    Task<> share_holds();
    Task<> keep_tidy();
    Task<> run_due(std::optional<Timestamp>& next);
    Task<> consider(Sandbox seen);

    Context& context_;
    Operations& operations_;
    std::map<SandboxId, LastActivity> unstored_;
    std::map<SandboxId, int> holds_;
    std::map<SandboxId, ScopeExit> claimed_;
};

}  // namespace berth::control
