// A simulation that follows a script, for a test of one timer, lease, quota or ordering. The invariants of a seeded run
// are checked after each of its steps too.
#pragma once

#include <gtest/gtest.h>

#include "simulation.hpp"

namespace berth::sim {

constexpr Setup single_server{.object_store = false};
constexpr Setup small_cluster{.replicas = 2, .workers = 2};

class Scenario : public Simulation {
public:
    Scenario(std::uint64_t seed, const Setup& setup);

    /// Creates a sandbox, and throws unless that succeeds.
    Task<SandboxId> make(SandboxSpec spec = {});

    /// Throws unless the operation succeeds.
    Task<Operation> succeed(SandboxId id, Action action, OperationInput input = {});

    /// As the database has it now: `deleted` if it has no row.
    std::string state_of(const SandboxId& id) const;

    /// Returns how long it took, and throws if that is over `patience`.
    Task<Duration> reach(SandboxId id, std::string state, Duration patience);

    Machine& machine(const std::string& name);
    Machine& home_of(const SandboxId& id) { return machine(invariants.rows().at(id).node); }
    ModelVm& vm_of(const SandboxId& id);
    Node node(const std::string& id);

    /// Whether its VM computes, and can reach the outside.
    bool is_active(const SandboxId& id);

    /// Crashes every process that serves the API.
    void crash_servers(Duration downtime);

    /// Cuts the machine off from all others, in both directions.
    void isolate(const Machine& machine, Duration duration);
};

using Script = std::function<Task<>(Scenario&)>;

/// Plays the script with a few seeds on each of the installations.
void play(std::initializer_list<Setup> setups, const Script& script, std::uint64_t seeds = 3);

/// Whether a timer of that length has ended neither early, nor later than a replica's lag and the action account for.
testing::AssertionResult is_on_time(Duration took, Duration expected);

}  // namespace berth::sim
