// The VMs that are alive: whose they are, and the memory promised to them.
#pragma once

#include "control/context.hpp"

namespace berth::control {

/// Memory that is spoken for, until this goes away.
using Reservation = ScopeExit;

class Fleet {
public:
    explicit Fleet(Context& context) : context_(context) {}

    /// Throws `capacity_unavailable`. Spare VMs do not count, since they give way.
    Reservation reserve(const Shape& shape);
    void require_room(const Shape& shape, std::int64_t count) const;

    /// For a VM that is running already.
    Reservation reserve_anyway(const Shape& shape, const Placement& placement);

    /// For a pooled VM: only memory that nothing else wants.
    std::optional<Reservation> reserve_spare(const Shape& shape);
    bool overbooked() const { return committed_mib_ + spare_mib_ > limit_mib(); }

    /// `owner` is empty for a pooled VM.
    void enlist(const VmId& vm, const SandboxId& owner, Reservation memory);

    /// Forgets a VM that has ended, and returns its owner.
    SandboxId discharge(const VmId& vm);

    Task<> stop(VmId vm);
    Task<> destroy(VmId vm);

private:
    struct Member {
        SandboxId owner;
        Reservation memory;
    };

    std::int64_t limit_mib() const;

    Context& context_;
    std::int64_t committed_mib_ = 0;
    std::int64_t spare_mib_ = 0;
    std::map<VmId, Member> members_;
};

}  // namespace berth::control
