// A build's right to run: one of the slots for builds, and room for its VMs.
//
// A build never waits for room while it has VMs, since two such builds could wait for each other. It gives them up,
// waits for all that it has needed at once, and starts again from its cached steps.
#pragma once

#include "control/builds/progress.hpp"
#include "control/fleet/capacity_queue.hpp"

namespace berth::control {

/// What the builds of one replica share.
struct BuildSlots {
    std::optional<std::int64_t> limit;  ///< Absent: as many as the workers have cores.
    std::int64_t taken = 0;
    std::set<std::string> pruning;  ///< These organizations start no build meanwhile.
};

class BuildTurn {
public:
    BuildTurn(Context& context, Fleet& fleet, CapacityQueue& capacity, BuildSlots& slots, Progress& progress,
              const Shape& shape)
        : context_(context), fleet_(fleet), capacity_(capacity), slots_(slots), progress_(progress), needed_{shape} {}

    /// Waits for a slot and for room, and returns the worker that has the room.
    Task<WorkerRef> take(std::function<PlacementConstraints()> preference);

    /// Frees the slot, and the room that no VM has used.
    void give_up();

    /// Waits for a slot alone, after `give_up`.
    Task<> resume();

    /// Counts a VM towards the worker's memory, and until the result goes away, towards the quota.
    Task<ScopeExit> book(cluster::WorkerHandle& worker, VmId vm, Shape shape);

    /// Whether `book` has failed for lack of room since `take`.
    bool lacks_room() const { return lacks_room_; }

private:
    struct Promise {
        WorkerRef memory;
        Reservation quota;
    };

    std::int64_t slot_count() const;
    bool is_pruning() const { return slots_.pruning.contains(progress_.build.org); }
    bool has_free_slot() const;
    void require_free_slot() const;
    void take_slot();
    Task<> await(Demand demand, const CapacityQueue::Submit& try_once);
    Task<> explain_refusal(Task<> attempt_once, bool& has_said);
    Task<> try_take(Demand demand, PlacementConstraints constraints, WorkerRef& worker);
    Task<> try_resume();

    Context& context_;
    Fleet& fleet_;
    CapacityQueue& capacity_;
    BuildSlots& slots_;
    Progress& progress_;
    ScopeExit slot_;
    std::vector<Shape> needed_;  ///< The VMs that it had to have at once.
    std::list<Shape> booked_;
    std::list<Promise> promises_;
    bool lacks_room_ = false;
};

}  // namespace berth::control
