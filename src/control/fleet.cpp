#include "control/fleet.hpp"

namespace berth::control {
namespace {

/// With what a VMM uses besides the guest's memory. An emulator also keeps up to 128 MiB of translated code.
std::int64_t cost_of(const Shape& shape, const Placement& placement) {
    return shape.memory_mib + (placement.accelerator == "kvm" ? 64 : 160);
}

Reservation book(std::int64_t& account, std::int64_t cost) {
    account += cost;
    return Reservation([&account, cost] { account -= cost; });
}

}  // namespace

std::int64_t Fleet::limit_mib() const {
    return static_cast<std::int64_t>(static_cast<double>(context_.worker.memory_mib()) *
                                     context_.options.memory_overcommit);
}

void Fleet::require_room(const Shape& shape, std::int64_t count) const {
    const std::int64_t free = std::max<std::int64_t>(limit_mib() - committed_mib_, 0);
    const std::int64_t needed = count * cost_of(shape, context_.node.placement);
    if (needed > free) {
        throw Error(Code::capacity_unavailable,
                    "the host has " + std::to_string(free) + " MiB of memory left for VMs, and this needs " +
                        std::to_string(needed) + ": suspend or delete sandboxes, or raise --memory-overcommit",
                    {{"reason", "memory_full"}});
    }
    if (const std::optional<Error> error = context_.worker.lacks_room()) throw Error(*error);
}

Reservation Fleet::reserve(const Shape& shape) {
    require_room(shape, 1);
    return reserve_anyway(shape, context_.node.placement);
}

Reservation Fleet::reserve_anyway(const Shape& shape, const Placement& placement) {
    return book(committed_mib_, cost_of(shape, placement));
}

std::optional<Reservation> Fleet::reserve_spare(const Shape& shape) {
    const std::int64_t cost = cost_of(shape, context_.node.placement);
    if (committed_mib_ + spare_mib_ + cost > limit_mib() || context_.worker.lacks_room()) return std::nullopt;
    return book(spare_mib_, cost);
}

void Fleet::enlist(const VmId& vm, const SandboxId& owner, Reservation memory) {
    members_[vm] = {owner, std::move(memory)};
}

SandboxId Fleet::discharge(const VmId& vm) {
    const auto member = members_.extract(vm);
    return member ? member.mapped().owner : SandboxId();
}

Task<> Fleet::stop(VmId vm) {
    const auto member = members_.extract(vm);
    co_await context_.worker.stop(vm);
}

Task<> Fleet::destroy(VmId vm) {
    const auto member = members_.extract(vm);
    co_await context_.worker.destroy(vm);
}

}  // namespace berth::control
