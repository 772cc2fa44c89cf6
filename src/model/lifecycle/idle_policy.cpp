#include "model/lifecycle/idle_policy.hpp"

#include <algorithm>
#include <array>

namespace berth {
namespace {

/// The most severe action that would change nothing in `state`.
IdleAction already_reached(State state) {
    switch (state) {
        case State::running: return IdleAction::none;
        case State::paused: return IdleAction::pause;
        case State::suspended: return IdleAction::suspend;
        case State::stopped:
        case State::failed: return IdleAction::stop;
        default: return IdleAction::remove;
    }
}

Action action_for(IdleAction action) {
    constexpr std::array actions{Action::pause, Action::suspend, Action::stop, Action::remove};
    return actions.at(std::to_underlying(action) - 1);
}

Timestamp idle_since(const IdlePolicy& policy, Activity activity, const LastActivity& last) {
    if (activity == Activity::access) return last.access;
    if (activity == Activity::command) return last.command;
    const Timestamp limit = policy.max_guest_extension ? last.access + *policy.max_guest_extension : last.guest;
    return std::max(last.access, std::min(last.guest, limit));
}

}  // namespace

void LastActivity::note(Activity activity, Timestamp time) {
    merge({.access = activity != Activity::guest ? time : 0,
           .command = activity == Activity::command ? time : 0,
           .guest = activity == Activity::guest ? time : 0});
}

void LastActivity::merge(const LastActivity& other) {
    *this = {std::max(access, other.access), std::max(command, other.command), std::max(guest, other.guest)};
}

IdlePolicy IdlePolicy::standard() { return {.stages = {{Activity::access, 6h, IdleAction::suspend}}}; }

IdlePolicy IdlePolicy::timeout(Millis idle, IdleAction action) {
    IdlePolicy policy{.stages = {{Activity::access, idle, action}}};
    if (action == IdleAction::suspend) policy.wake_on = {Activity::access};
    return policy;
}

void IdlePolicy::validate() const {
    std::map<Activity, IdleStage> previous;
    for (std::size_t i = 0; i < stages.size(); ++i) {
        const IdleStage& stage = stages[i];
        const std::string field = "auto_lifecycle.stages[" + std::to_string(i) + "]";
        IdleStage& before = previous[stage.idle_of];
        if (stage.at <= before.at) throw invalid_field(field + ".at", "must be later than the stage before it");
        if (stage.action < before.action) {
            throw invalid_field(field + ".action", "must be at least as severe as the stage before it");
        }
        before = stage;
    }
}

bool IdlePolicy::wakes_on(Activity activity) const {
    return std::ranges::any_of(wake_on, [&](Activity on) { return on == activity || on == Activity::access; });
}

bool IdlePolicy::watches_guest() const {
    return std::ranges::any_of(stages, [](const IdleStage& stage) { return stage.idle_of == Activity::guest; });
}

std::optional<IdleStage> IdlePolicy::sole_timeout() const {
    if (stages.size() != 1 || stages[0].idle_of != Activity::access) return std::nullopt;
    return stages[0];
}

std::optional<DueAction> IdlePolicy::next(State state, const LastActivity& last, Timestamp time) const {
    // Overdue stages tie on the first element, so that severity decides among them.
    std::optional<std::pair<Timestamp, int>> best_rank;
    std::optional<DueAction> best;
    for (const IdleStage& stage : stages) {
        if (stage.action <= already_reached(state)) continue;
        const Timestamp due = idle_since(*this, stage.idle_of, last) + stage.at;
        const std::pair rank{std::max(due, time), -std::to_underlying(stage.action)};
        if (best_rank && *best_rank <= rank) continue;
        best_rank = rank;
        best = DueAction{due, action_for(stage.action)};
    }
    return best;
}

}  // namespace berth
