// A deadline that only a request can move, unlike those of the idle policy.
#pragma once

#include "model/lifecycle/idle_policy.hpp"

namespace berth {

struct Lifetime {
    Millis term{};  ///< What a new sandbox gets. One that wakes gets at least five minutes.
    Action action = Action::remove;
    std::optional<Millis> retention;  ///< How long it may then rest before it is deleted.

    Timestamp ends_at = 0;
    Timestamp resting_since = 0;

    /// A caller or `down` has put it to rest, which stops the clock. A reboot of the host does not.
    bool held = false;

    void follow(State from, State to, Timestamp time, bool asked_for = false);
    std::optional<DueAction> next(State state) const;
};
BERTH_RECORD(Lifetime, term, action, retention, ends_at, resting_since, held)

}  // namespace berth
