#include "vmm/memory/userfaults.hpp"

#include <linux/userfaultfd.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <csignal>

#include "base/scope_exit.hpp"

namespace berth::vmm {
namespace {

constexpr int at_system_call = SIGTRAP | 0x80;
constexpr int syscall_instruction_size = 2;

/// Why it has stopped, or 0 if it has ended. Its owner reaps it.
int await_stop(pid_t pid) {
    siginfo_t info{};
    while (::waitid(P_PID, pid, &info, WSTOPPED | WEXITED | WNOWAIT) != 0 && errno == EINTR) {
    }
    return info.si_code == CLD_TRAPPED ? info.si_status : 0;
}

/// To the entry into its next system call, or to the exit from this one. Signals on the way are delivered.
bool step(pid_t pid) {
    for (long signal = 0; ::ptrace(PTRACE_SYSCALL, pid, 0, signal) == 0;) {
        const int reason = await_stop(pid);
        if (reason == 0 || reason == at_system_call) return reason != 0;
        signal = reason < NSIG ? reason : 0;
    }
    return false;
}

}  // namespace

std::optional<int> plant_userfaultfd(const Subprocess& child) {
    const pid_t pid = child.pid();
    if (::ptrace(PTRACE_SEIZE, pid, 0, PTRACE_O_TRACESYSGOOD) != 0) return std::nullopt;
    const ScopeExit detach([pid] { ::ptrace(PTRACE_DETACH, pid, 0, 0); });
    user_regs_struct own{};
    if (::ptrace(PTRACE_INTERRUPT, pid, 0, 0) != 0 || await_stop(pid) == 0 || !step(pid) ||
        ::ptrace(PTRACE_GETREGS, pid, 0, &own) != 0)
        return std::nullopt;

    user_regs_struct planted = own;
    planted.orig_rax = SYS_userfaultfd;
    planted.rdi = UFFD_USER_MODE_ONLY;
    const bool called =
        ::ptrace(PTRACE_SETREGS, pid, 0, &planted) == 0 && step(pid) && ::ptrace(PTRACE_GETREGS, pid, 0, &planted) == 0;
    // It then makes the call that it had meant to make.
    own.rip -= syscall_instruction_size;
    own.rax = std::exchange(own.orig_rax, ~0ULL);
    ::ptrace(PTRACE_SETREGS, pid, 0, &own);
    const auto descriptor = static_cast<int>(planted.rax);
    return called && descriptor >= 0 ? std::optional(descriptor) : std::nullopt;
}

}  // namespace berth::vmm
