#include "gateway/confinement.hpp"

#include <grp.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/error.hpp"
#include "base/process/subprocess.hpp"

namespace berth::gateway {
namespace {

constexpr rlim_t max_descriptors = 4096;
constexpr rlim_t max_memory = 512 * mib;

/// The sanitizers reserve terabytes, and make calls of their own.
// NOLINTNEXTLINE(misc-redundant-expression): both are false in a release.
constexpr bool sanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);

/// A filesystem that is mounted nowhere, so it leaves nothing behind.
void enter_empty_root() {
    const Fd filesystem(check(::fsopen("tmpfs", FSOPEN_CLOEXEC), "make an empty root"));
    check(::fsconfig(filesystem.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0), "make an empty root");
    const Fd root(check(::fsmount(filesystem.get(), FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY), "mount an empty root"));
    check(::fchdir(root.get()), "fchdir");
    check(::chroot("."), "chroot");
}

void limit(int resource, rlim_t most) {
    rlimit bounds{};
    check(::getrlimit(resource, &bounds), "getrlimit");
    bounds.rlim_cur = bounds.rlim_max = std::min(most, bounds.rlim_max);
    check(::setrlimit(resource, &bounds), "setrlimit");
}

void filter_system_calls() {
    const std::unique_ptr<void, decltype(&seccomp_release)> filter(seccomp_init(SCMP_ACT_ERRNO(EPERM)),
                                                                   seccomp_release);
    const auto allow = [&](const char* call, std::initializer_list<scmp_arg_cmp> conditions = {}) {
        if (!filter || seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(call),
                                              conditions.size(), conditions.begin()) != 0)
            throw Error(Code::internal, std::string("seccomp cannot allow ") + call);
    };
    for (const char* call :
         {"read",          "write",        "writev",    "recvfrom",       "recvmsg",      "sendto",
          "sendmsg",       "close",        "shutdown",  "accept4",        "connect",      "getsockname",
          "getsockopt",    "poll",         "epoll_ctl", "epoll_wait",     "epoll_pwait",  "timerfd_settime",
          "brk",           "munmap",       "mremap",    "futex",          "getrandom",    "getpid",
          "clock_gettime", "gettimeofday", "time",      "rt_sigprocmask", "rt_sigreturn", "restart_syscall",
          "exit_group"}) {
        allow(call);
    }
    if (sanitized) {
        for (const char* call : {"gettid", "madvise", "pipe2", "prlimit64", "sched_yield", "sigaltstack"}) allow(call);
    }
    for (const char* call : {"mmap", "mprotect"}) allow(call, {{2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}});
    for (const scmp_datum_t command : {F_GETFL, F_SETFL}) allow("fcntl", {{1, SCMP_CMP_EQ, command}});
    allow("ioctl", {{1, SCMP_CMP_EQ, FIONBIO}});
    allow("madvise", {{2, SCMP_CMP_EQ, MADV_DONTNEED}});
    allow("setsockopt", {{1, SCMP_CMP_EQ, IPPROTO_TCP}, {2, SCMP_CMP_LE, TCP_KEEPIDLE}});
    for (const scmp_datum_t option : {SO_KEEPALIVE, SO_LINGER})
        allow("setsockopt", {{1, SCMP_CMP_EQ, SOL_SOCKET}, {2, SCMP_CMP_EQ, option}});
    for (const scmp_datum_t type : {SOCK_STREAM, SOCK_DGRAM})
        allow("socket", {{0, SCMP_CMP_EQ, AF_INET}, {1, SCMP_CMP_MASKED_EQ, 0xf, type}, {2, SCMP_CMP_EQ, 0}});
    if (const int result = seccomp_load(filter.get()); result != 0)
        throw system_error("load the seccomp filter", -result);
}

}  // namespace

void confine() {
    write_file("/proc/self/oom_score_adj", "500");
    enter_empty_root();
    limit(RLIMIT_CORE, 0);
    limit(RLIMIT_NOFILE, max_descriptors);
    if (!sanitized) limit(RLIMIT_AS, max_memory);

    const uid_t user = confined_uid(::getpid());
    check(::setgroups(0, nullptr), "setgroups");
    check(::setresuid(user, user, user), "setresuid");
    check(::prctl(PR_SET_DUMPABLE, 0), "prctl");
    check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    filter_system_calls();
}

}  // namespace berth::gateway
