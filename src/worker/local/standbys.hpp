// VMMs that are started ahead, and run one guest each. Those of one kind are empty, so that a create, a wake or a fork
// only has to load its snapshot: they take the shape of the latest start, and belong to no template and no
// organization. Those of the other kind have loaded the base snapshot of the latest create, and wait, paused, for
// an identity.
#pragma once

#include <deque>

#include "worker/vm/machine.hpp"

namespace berth::worker {

class Standbys {
public:
    enum class Kind : std::uint8_t { empty, loaded };

    /// A loaded guest that is slower holds up other starts for longer than it could save its own.
    static constexpr Millis answer_time = 10s;

    /// What a standby is good for.
    struct Fit {
        Shape shape;
        Path base;  ///< The snapshot that it has loaded, if any.

        bool operator==(const Fit&) const = default;
    };

    struct Ready {
        VmId id;
        Fit fit;
        network::Namespace space;
        std::unique_ptr<vmm::Standby> vmm;
    };

    /// `has_room` is asked before each start.
    Standbys(MachineContext context, Kind kind, std::size_t target, std::function<bool()> has_room);

    /// Until this there are none. `modules` is the drive that they have open.
    void serve(vmm::Runtime& runtime, Path modules);

    /// One that can restore `source`, if there is any. Either way, more like it follow.
    std::optional<Ready> take(const vmm::Runtime& runtime, const Shape& shape, const storage::SnapshotFiles& source);

    /// Makes it the VM `id`, which has no directory yet. Null if the VMM fails, which then leaves no trace.
    Task<std::shared_ptr<Machine>> restore(Ready ready, VmId id, storage::SnapshotFiles source);

    /// Ends those whose base snapshot has been dropped, or whose VMM has died.
    void drop_stale();

    /// Ends all of them, for good.
    Task<> close();

private:
    Task<> refill();
    Task<> add(VmId id, Fit fit);
    Task<> load(const Ready& ready, MachineFiles files, storage::SnapshotFiles source);
    Task<> rehearse(vmm::Vm& vm);
    Task<> discard(Ready ready);
    Task<> remove_traces(VmId id);
    MachineFiles files_of(const VmId& id) const { return {directory_ / id.str()}; }

    MachineContext context_;
    Kind kind_;
    Path directory_;
    std::size_t target_;
    std::function<bool()> has_room_;
    vmm::Runtime* runtime_ = nullptr;
    Path modules_;
    Fit wanted_;
    std::deque<Ready> ready_;
    bool refilling_ = false;
    Signal refilled_;
};

}  // namespace berth::worker
