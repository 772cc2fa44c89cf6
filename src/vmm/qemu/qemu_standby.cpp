#include "vmm/qemu/qemu_standby.hpp"

#include <sys/socket.h>

#include <bit>

#include "vmm/common.hpp"

namespace berth::vmm {

QemuStandby::QemuStandby(const Context& context, std::unique_ptr<QemuVm> vm, Fd handover)
    : threads_(context.threads), vm_(std::move(vm)), handover_(context.executor, std::move(handover)) {}

Task<> QemuStandby::settle(std::int64_t memory_bytes) {
    co_await vm_->await_machine();
    const std::vector<Mapping> memory = co_await threads_.run([&] { return vm_->find_memory(memory_bytes); });
    if (memory.empty()) throw Error(Code::internal, "QEMU has no mapping of the guest's memory");
    place_ = {memory[0].address, static_cast<std::uint64_t>(memory_bytes)};
}

Task<> QemuStandby::hand_over(Path memory, Path state) {
    const Deadline deadline = after(60s);
    const Fd file = open_file(memory, O_RDONLY);
    auto message = std::bit_cast<std::array<char, sizeof place_>>(place_);
    co_await handover_.send({message.data(), message.size()}, deadline, file.get());
    if (co_await handover_.read(message, deadline) == 0) throw Error(Code::internal, "QEMU did not map the memory");
    co_await vm_->restore_through_monitor(std::move(state));
}

Task<> QemuStandby::load(Path memory, Path state) {
    co_await start_or_kill(*vm_, hand_over(std::move(memory), std::move(state)));
}

/// Without this byte it ends when the socket is closed. Only a QEMU that has died cannot take it.
std::unique_ptr<Vm> QemuStandby::release() {
    std::ignore = ::send(handover_.get(), ".", 1, MSG_NOSIGNAL);
    return std::move(vm_);
}

}  // namespace berth::vmm
