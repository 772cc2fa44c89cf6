// A QEMU that has built its machine around an empty memory file, and waits for a snapshot.
#pragma once

#include "vmm/qemu/qemu_descriptors.hpp"
#include "vmm/qemu/qemu_vm.hpp"

namespace berth::vmm {

class QemuStandby final : public Standby {
public:
    /// `handover` is the other end of the socket that the process has inherited.
    QemuStandby(const Context& context, std::unique_ptr<QemuVm> vm, Fd handover);

    /// Returns once QEMU has nothing left to do but to load a state.
    Task<> settle(std::int64_t memory_bytes);

    Vm& vm() override { return *vm_; }
    void follow_directory(Path directory) override { vm_->follow_directory(std::move(directory)); }
    Task<> load(Path memory, Path state) override;
    std::unique_ptr<Vm> release() override;

private:
    Task<> hand_over(Path memory, Path state);

    Threads& threads_;
    std::unique_ptr<QemuVm> vm_;
    AsyncFd handover_;
    qemu_fd::MemoryPlace place_{};
};

}  // namespace berth::vmm
