// The runtime on QEMU's `microvm` machine.
#pragma once

#include "vmm/runtime.hpp"

namespace berth::vmm {

constexpr const char* qemu_program = "qemu-system-x86_64";

/// The installed QEMU's version. Throws if there is none, or it is too old.
std::string qemu_version();

struct QemuOptions {
    std::string installation;  ///< Marks the processes, so that servers find their own and no others.
    std::string version;
    bool kvm = false;
};

std::unique_ptr<Runtime> make_qemu_runtime(const Executor& executor, TaskGroup& tasks, Threads& threads,
                                           QemuOptions options);

}  // namespace berth::vmm
