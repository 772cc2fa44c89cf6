// Carries out one operation.
//
// Each makes what is new under fresh names, switches the sandbox's row over in one transaction, and only then removes
// what is old. So a crash leaves either the old state or the new, plus orphans, and the operation can simply run again.
#pragma once

#include "control/execution/transition.hpp"

namespace berth::control {

/// Returns once the operation's end is stored. It throws if the operation has to run again: because the database is
/// away, or until `give_up_at`, because a worker is neither back nor lost.
Task<> execute(const ExecutionServices& services, Transition& transition, Reservation promised, Timestamp give_up_at);

}  // namespace berth::control
