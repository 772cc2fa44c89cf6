// What every part of the control plane shares.
#pragma once

#include "control/telemetry/tracer.hpp"
#include "control/vault.hpp"
#include "store/database.hpp"
#include "store/queries.hpp"

namespace berth::control {

struct Options {
    Shape largest;
    bool strict_runtime = false;
    std::int64_t warm_pool = 0;
    Perimeter perimeter;
    Millis audit_retention{};
    std::int64_t audit_max_records = 0;  ///< For each sandbox and kind.
    Path scratch;                        ///< For uploads, and images on their way into a build.
    std::int64_t disk_reserve = 0;
    VaultOptions vault;
    TraceOptions traces;
};

/// In the order that a server passes through them. `closing` is `berth down` at work.
enum class Phase : std::uint8_t { starting, ready, closing, draining, detached };

struct Context {
    store::Database& database;
    Fleet& fleet;
    Options options;
    TaskGroup background;
    Changes changes;
    Claims claims{database, changes, background};
    Vault vault{database, claims, background, options.vault};
    Metrics metrics;
    Tracer tracer{options.traces, background, metrics};

    Phase phase = Phase::starting;
    Signal phase_changed;
    std::string progress = "starting";

    /// The earliest automatic action that the scheduler may not know of yet.
    std::optional<Timestamp> newly_due;
    Signal schedule_changed;

    void enter(Phase next);

    /// Throws `service_unavailable` once the server takes no new work.
    void require_open() const;

    /// Call after writing a sandbox.
    void announce(const Sandbox& sandbox);

    /// Throws `not_found` for an unknown name, and `failed_precondition` for an unknown tag or digest.
    Task<Release> find_release(Caller caller, std::string reference);

    /// Throws unless the operator allows a VM of this size.
    void check_limits(const Resources& resources) const;
};

/// The host name and machine id of a sandbox.
channel::Identity identity_of(const SandboxId& id);

}  // namespace berth::control
