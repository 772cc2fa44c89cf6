// What happens to a sandbox that nobody uses, and what wakes it.
#pragma once

#include "model/lifecycle/lifecycle.hpp"

namespace berth {

/// `command` is also an `access`. `guest` is work inside the guest, or an access.
BERTH_ENUM(Activity, access, command, guest)

/// In rising severity.
BERTH_ENUM(IdleAction, none, pause, suspend, stop, remove)

struct IdleStage {
    Activity idle_of = Activity::access;
    Millis at{};
    IdleAction action = IdleAction::none;
};
BERTH_RECORD(IdleStage, idle_of, at, action)

/// When each kind of activity was last seen.
struct LastActivity {
    Timestamp access = 0;
    Timestamp command = 0;
    Timestamp guest = 0;

    void note(Activity activity, Timestamp time);
    void merge(const LastActivity& other);
    bool operator==(const LastActivity&) const = default;
};
BERTH_RECORD(LastActivity, access, command, guest)

struct DueAction {
    Timestamp at = 0;
    Action action = Action::suspend;
};

struct IdlePolicy {
    std::vector<Activity> wake_on;
    std::vector<IdleStage> stages;

    /// How far past the last access work in the guest can keep the sandbox busy. Absent: without limit.
    std::optional<Millis> max_guest_extension;

    /// Suspend after six idle hours, and stay suspended.
    static IdlePolicy standard();

    /// One stage. Access wakes a sandbox that it suspended.
    static IdlePolicy timeout(Millis idle, IdleAction action);

    /// Throws `invalid_request` unless, for each activity, times rise and severity never falls.
    void validate() const;

    bool wakes_on(Activity activity) const;
    bool watches_guest() const;

    /// The stage, if the policy is nothing but one timeout on access.
    std::optional<IdleStage> sole_timeout() const;

    /// The most severe action that is overdue at `time`, else the next one to come. Only stages that would change a
    /// sandbox in `state` count.
    std::optional<DueAction> next(State state, const LastActivity& last, Timestamp time) const;
};
BERTH_RECORD(IdlePolicy, wake_on, stages, max_guest_extension)

}  // namespace berth
