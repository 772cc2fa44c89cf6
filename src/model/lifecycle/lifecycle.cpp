#include "model/lifecycle/lifecycle.hpp"

#include <algorithm>
#include <array>

namespace berth {
namespace {

struct Transition {
    Action action;
    State from;
    State shown;
    State to;
};

using enum State;

constexpr auto transitions = std::to_array<Transition>({
    {Action::create, creating, creating, running},
    {Action::pause, running, pausing, paused},
    {Action::resume, paused, resuming, running},
    {Action::suspend, running, suspending, suspended},
    {Action::suspend, paused, suspending, suspended},
    {Action::restore, suspended, restoring, running},
    {Action::wake, paused, resuming, running},
    {Action::wake, suspended, restoring, running},
    {Action::wake, stopped, starting, running},
    {Action::start, stopped, starting, running},
    {Action::start, failed, starting, running},
    {Action::stop, running, stopping, stopped},
    {Action::stop, paused, stopping, stopped},
    {Action::stop, suspended, stopping, stopped},
    {Action::stop, failed, stopping, stopped},
});

bool has_memory(State state) { return state == running || state == paused || state == suspended; }

Error refusal(Action action, State state, const std::string& why = "") {
    return {Code::conflict,
            "cannot " + verb_of(action) + " a sandbox that is " + name_of(state) + why,
            Reason::invalid_state,
            {{"state", name_of(state)}}};
}

Plan plan_transition(State state, Action action) {
    const Action like = action == Action::kill ? Action::stop : action;
    for (const Transition& transition : transitions) {
        if (transition.action != like) continue;
        if (transition.from == state) return {transition.to, transition.shown};
        if (transition.to == state) return {state, std::nullopt, true};
    }
    const bool runs_it = action == Action::start || action == Action::resume || action == Action::restore;
    throw refusal(action, state, state == failed ? ": start it" : runs_it ? ": wake it" : "");
}

State rollback_target(Variant variant) {
    if (variant.restart) return running;
    return variant.snapshot == SnapshotType::full ? suspended : stopped;
}

}  // namespace

std::string verb_of(Action action) { return action == Action::remove ? "delete" : name_of(action); }

Plan plan(Situation situation, Action action, Variant variant) {
    const State state = situation.state;
    if (action == Action::remove) return {deleted, deleting};
    if (!situation.has_disk && action != Action::create && action != Action::rollback)
        throw refusal(action, state, ": it was never created, or its disk is lost");
    switch (action) {
        case Action::update:
        case Action::enable_snapshots:
        case Action::disable_snapshots: return {state};
        case Action::checkpoint:
        case Action::snapshot:
        case Action::fork:
            if (variant.snapshot == SnapshotType::full && !has_memory(state)) {
                throw refusal(action, state, ": it has no memory to save, though a disk snapshot would work");
            }
            return {state, action == Action::checkpoint ? std::optional(suspending) : std::nullopt};
        case Action::rollback: return {rollback_target(variant), restoring};
        default: return plan_transition(state, action);
    }
}

Error not_running(const SandboxId& id, State state) {
    Error::Details details{{"state", name_of(state)}};
    if (state != deleting && state != deleted && state != failed) {
        const char* verb = state == stopped || state == stopping ? ":start" : ":wake";
        details.emplace_back("wake", "POST /v1/sandboxes/" + id.str() + verb);
    }
    return {Code::conflict, "sandbox " + id.str() + " is " + name_of(state) + ", not running",
            Reason::sandbox_not_running, details};
}

}  // namespace berth
