// What every part of the control plane shares.
#pragma once

#include "control/changes.hpp"
#include "store/database.hpp"
#include "store/queries.hpp"
#include "worker/worker.hpp"

namespace berth::control {

struct Options {
    double memory_overcommit = 1;
    Shape largest;
    bool strict_runtime = false;
    std::int64_t warm_pool = 0;
    Path key_file;
    Perimeter perimeter;
    Millis audit_retention{};
    std::int64_t audit_max_records = 0;  ///< For each sandbox and kind.
};

/// In the order that a server passes through them. `closing` is `berth down` at work.
enum class Phase : std::uint8_t { starting, ready, closing, draining, detached };

struct Context {
    store::Database& database;
    worker::Worker& worker;
    Options options;
    TaskGroup background;
    Changes changes;

    Phase phase = Phase::starting;
    Signal phase_changed;
    std::string progress = "starting";
    worker::NodeInfo node;  ///< Known once ready.

    /// The earliest automatic action that the scheduler may not know of yet.
    std::optional<Timestamp> newly_due;
    Signal schedule_changed;

    void enter(Phase next);

    /// Throws `service_unavailable` once the server takes no new work.
    void require_open() const;

    /// Call after writing a sandbox.
    void announce(const Sandbox& sandbox);

    /// Throws unless the operator allows a VM of this size.
    void check_limits(const Resources& resources) const;
};

/// The host name and machine id of a sandbox.
channel::Identity identity_of(const SandboxId& id);

}  // namespace berth::control
