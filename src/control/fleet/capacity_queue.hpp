// The requests that wait for room in a quota or on a worker. Organizations take turns, and within an organization the
// oldest request that fits goes first. A waiting request has made nothing, so the queue is in this replica's memory.
#pragma once

#include "control/fleet/fleet.hpp"

namespace berth::control {

/// The room that a request needs.
struct Demand {
    std::string org;
    Charge charge;
    PlacementConstraints constraints;
    std::int64_t vms = 0;
    SandboxId subject;                ///< A change to this sandbox may change the demand.
    Charge kept;                      ///< What the request cannot wait out, such as a fork's parent.
    std::function<bool()> may_start;  ///< A further condition, such as a free slot for a build.

    bool is_empty() const { return vms == 0 && !may_start; }
};

/// How long a request waits for room. By default it does not.
struct Patience {
    Millis timeout{};
    std::function<Task<>()> check;  ///< It is called every second, and throws if the request is no longer wanted.

    bool waits() const { return timeout > Millis::zero(); }
};

/// Announce it when memory or a quota may have been freed.
constexpr const char* room_topic = "room";

class CapacityQueue {
public:
    CapacityQueue(Context& context, Fleet& fleet) : context_(context), fleet_(fleet) {}

    using Measure = std::function<Task<Demand>()>;
    using Submit = std::function<Task<>(const Demand&)>;

    /// Calls `submit`, and calls it again in the request's turn for as long as it fails for lack of room.
    /// `measure` gives the demand anew after a change to its subject.
    Task<> admit(Demand demand, Patience patience, Submit submit, Measure measure = {});

    /// Keeps the room for an operation that has been accepted, and books it only when it runs.
    Reservation promise(const Demand& demand);
    Charge promised_to(const std::string& org) const;

    std::size_t size() const { return waiting_; }

private:
    struct Waiter {
        Demand demand;
        Signal called;
        Deadline next_turn_at;  ///< One that seems to fit, and is refused, must not keep the others waiting.
    };

    struct Line {
        std::string org;
        std::list<Waiter*> waiters;
    };

    Task<> let_waiters_go_first();
    Task<> require_possible(const Demand& demand, const Error& refusal);
    ScopeExit join(Waiter& waiter);
    Task<> wait_in_line(Waiter& waiter, Error refusal, Patience patience, Measure measure, Submit submit);
    void end_turn(const Waiter& waiter);
    Task<> dispatch();
    Task<> serve_round();
    Task<> call_next_that_fits();

    Context& context_;
    Fleet& fleet_;
    std::list<Line> lines_;  ///< The organization that was served longest ago comes first.
    std::size_t waiting_ = 0;
    std::map<std::string, Charge> promised_;
    bool dispatching_ = false;
    const Waiter* in_turn_ = nullptr;
    std::int64_t turns_ = 0;
    std::int64_t rounds_begun_ = 0;
    std::int64_t rounds_ended_ = 0;
    Signal progressed_;
};

/// Whether room that another sandbox frees could cure the error.
bool is_lack_of_room(const Error& error);

/// Marks a refusal as one that more waiting could cure.
Error after_waiting(const Error& refusal, Millis waited);

}  // namespace berth::control
