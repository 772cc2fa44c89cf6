// The ways in which an operation gives a sandbox a new VM: from a pool, from saved memory, or by a boot.
#pragma once

#include "control/execution/staging.hpp"

namespace berth::control {

class Launcher {
public:
    Launcher(const ExecutionServices& services, Transition& transition, Staging& staging)
        : services_(services),
          transition_(transition),
          before_(transition.before),
          next_(transition.next),
          staging_(staging) {}

    /// From a pool if that has one, and otherwise from the release's base snapshot.
    Task<> start_release(Release release, PlacementConstraints constraints);

    /// Without an identity the guest keeps the one that it has.
    Task<> restore(SnapshotId snapshot, Shape shape, Placement origin, std::optional<channel::Identity> identity);

    /// Makes a stopped VM with the snapshot's disk.
    Task<> unpack(SnapshotId snapshot, bool to_boot);

    /// Boots the stopped VM, or else the saved disk.
    Task<> boot();

private:
    Task<bool> claim_pooled(std::string digest, PlacementConstraints constraints);
    void start_new_vm(const PlacementConstraints& constraints, const Shape& shape);
    void take_over(const VmId& vm, const Shape& shape);
    Task<> give_volumes();
    Task<> mount_volumes();
    Task<> start_workload();
    Task<> expose();

    const ExecutionServices& services_;
    Transition& transition_;
    const Sandbox& before_;
    Sandbox& next_;
    Staging& staging_;
};

}  // namespace berth::control
