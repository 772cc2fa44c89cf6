// What goes wrong in a seeded run.
#pragma once

#include "simulation.hpp"

namespace berth::sim {

/// Injects faults of the kinds that the seed has chosen, until the world's time is `until`.
Task<> inject_faults(Simulation& simulation, Duration until);

/// Cordons, drains and restores the workers of a cluster until then, and leaves them all taking work.
Task<> steer_nodes(Simulation& simulation, Duration until);

}  // namespace berth::sim
