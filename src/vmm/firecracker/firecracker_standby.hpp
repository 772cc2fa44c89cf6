// A Firecracker that its jailer has confined, and that waits for a snapshot.
#pragma once

#include "vmm/firecracker/firecracker_vm.hpp"
#include "vmm/jail.hpp"

namespace berth::vmm {

/// Ends a Firecracker when this process ends. Unlike a parent's death signal, it can be cut.
class Tether {
public:
    Tether();

    /// For its standard input, which it leaves alone if that is a socket.
    int far_end() const { return far_.get(); }

    void tie(const Subprocess& process) const;
    void cut();

private:
    Fd near_;
    Fd far_;
};

/// What a VMM whose root is `root` is shown of a snapshot. It blocks.
std::vector<JailFile> snapshot_in_jail(const Path& root, const Path& memory, const Path& state);

class FirecrackerStandby final : public Standby {
public:
    FirecrackerStandby(Threads& threads, std::unique_ptr<FirecrackerVm> vm, Tether tether)
        : threads_(threads), vm_(std::move(vm)), tether_(std::move(tether)) {}

    Vm& vm() override { return *vm_; }
    void follow_directory(Path directory) override { vm_->follow_directory(std::move(directory)); }
    Task<> load(Path memory, Path state) override;
    std::unique_ptr<Vm> release() override;

private:
    Task<> show_and_load(Path memory, Path state);

    Threads& threads_;
    std::unique_ptr<FirecrackerVm> vm_;
    Tether tether_;
};

}  // namespace berth::vmm
