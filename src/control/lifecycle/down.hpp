// `berth down`, which puts a single server's sandboxes to rest.
#pragma once

#include "control/lifecycle/operations.hpp"

namespace berth::control {

/// Suspends every sandbox that is in memory, `at_once` at a time, and returns how many. If one fails, `force` stops it;
/// otherwise this throws and the server goes on as before.
Task<std::int64_t> suspend_all(Context& context, Operations& operations, bool force, std::size_t at_once);

/// At the next start. Nobody could use what `down` had suspended, so that time does not count towards deleting it.
Task<> restart_clocks(Context& context);

}  // namespace berth::control
