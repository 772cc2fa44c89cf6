// VMMs that are started ahead, so that a create, a wake or a fork only has to load its snapshot. They take the shape of
// the latest start, belong to no template and no organization, and run one guest each.
#pragma once

#include <deque>

#include "worker/vm/machine.hpp"

namespace berth::worker {

class Standbys {
public:
    struct Ready {
        VmId id;
        Shape shape;
        network::Namespace space;
        std::unique_ptr<vmm::Standby> vmm;
    };

    /// `has_room` is asked before each start.
    Standbys(MachineContext context, std::size_t target, std::function<bool()> has_room);

    /// Until this there are none. `modules` is the drive that they have open.
    void serve(vmm::Runtime& runtime, Path modules);

    /// One that can restore `source`, if there is any. Either way, more of this shape follow.
    std::optional<Ready> take(const vmm::Runtime& runtime, const Shape& shape, const storage::SnapshotFiles& source);

    /// Makes it the VM `id`, which has no directory yet. Null if the VMM fails, which then leaves no trace.
    Task<std::shared_ptr<Machine>> restore(Ready ready, VmId id, storage::SnapshotFiles source);

    /// Ends all of them, for good.
    Task<> close();

private:
    Task<> refill();
    Task<> add(VmId id, Shape shape);
    Task<> discard(Ready ready);
    Task<> remove_traces(VmId id);
    MachineFiles files_of(const VmId& id) const { return {directory_ / id.str()}; }

    MachineContext context_;
    Path directory_;
    std::size_t target_;
    std::function<bool()> has_room_;
    vmm::Runtime* runtime_ = nullptr;
    Path modules_;
    Shape wanted_;
    std::deque<Ready> ready_;
    bool refilling_ = false;
    Signal refilled_;
};

}  // namespace berth::worker
