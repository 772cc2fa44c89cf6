#include "control/fleet.hpp"

namespace berth::control {

/// With what a VMM uses besides the guest's memory. An emulator also keeps up to 128 MiB of translated code.
std::int64_t Fleet::cost_of(const Shape& shape) const {
    return shape.memory_mib + (context_.node.placement.accelerator == "kvm" ? 64 : 160);
}

std::int64_t Fleet::limit_mib() const {
    return static_cast<std::int64_t>(static_cast<double>(context_.worker.memory_mib()) *
                                     context_.options.memory_overcommit);
}

Reservation Fleet::book(std::int64_t& account, const Shape& shape) const {
    account += cost_of(shape);
    return Reservation([&account, cost = cost_of(shape)] { account -= cost; });
}

void Fleet::require_room(const Shape& shape, std::int64_t count) const {
    const std::int64_t free = std::max<std::int64_t>(limit_mib() - committed_mib_, 0);
    if (count * cost_of(shape) > free) {
        throw Error(Code::capacity_unavailable,
                    "the host has " + std::to_string(free) + " MiB of memory left for VMs, and this needs " +
                        std::to_string(count * cost_of(shape)) +
                        ": suspend or delete sandboxes, or raise --memory-overcommit",
                    {{"reason", "memory_full"}});
    }
    if (const std::optional<Error> error = context_.worker.lacks_room()) throw Error(*error);
}

Reservation Fleet::reserve(const Shape& shape) {
    require_room(shape, 1);
    return book(committed_mib_, shape);
}

std::optional<Reservation> Fleet::reserve_spare(const Shape& shape) {
    if (committed_mib_ + spare_mib_ + cost_of(shape) > limit_mib() || context_.worker.lacks_room()) return std::nullopt;
    return book(spare_mib_, shape);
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
