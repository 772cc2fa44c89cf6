// What the runtimes share.
#pragma once

#include "vmm/runtime.hpp"

namespace berth::vmm {

/// Huge pages would dirty 2 MiB at a touch. The stall detectors would mistake a pause for a hang.
constexpr const char* common_kernel_arguments =
    "console=ttyS0 quiet panic=-1 cryptomgr.notests transparent_hugepage=madvise nowatchdog "
    "rcupdate.rcu_cpu_stall_suppress=1";

constexpr std::int64_t max_device_state = 16 * mib;

RuntimeInfo describe(const Program& program, int device_set, const Tuning& tuning);

/// Starts a VMM in `cell`, or unconfined if that is empty, and records it. It blocks.
Subprocess spawn_vmm(SpawnOptions options, const Context& context, const VmSpec& spec, const Fd& cell);

/// If `start` fails, the VMM is ended, and the error has its last words.
Task<> start_or_kill(Vm& vm, Task<> start);

/// For a guest that has made its memory impossible to find. It counts as halted, or it could evade every suspend.
Error lost_memory(const std::function<void()>& on_halt);

/// Returns once the process is gone.
Task<> kill_vmm(const Context& context, const Subprocess& process);

/// What the agent or the kernel says on a console about why it gave up, as one line.
std::optional<std::string> fatal_line(std::string_view console);
std::string last_line(std::string_view text);

}  // namespace berth::vmm
