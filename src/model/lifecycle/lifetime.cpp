#include "model/lifecycle/lifetime.hpp"

namespace berth {

void Lifetime::follow(State from, State to, Timestamp time, bool asked_for) {
    if (from == to) return;
    if (to == State::running) ends_at = time + (from == State::creating ? term : std::max<Millis>(term, 5min));
    if (from == State::running) {
        resting_since = time;
        held = asked_for;
    }
}

std::optional<DueAction> Lifetime::next(State state) const {
    if (state == State::creating) return std::nullopt;
    if (state == State::running || (!held && action == Action::remove)) return DueAction{ends_at, action};
    if (!retention) return std::nullopt;
    return DueAction{resting_since + *retention, Action::remove};
}

}  // namespace berth
