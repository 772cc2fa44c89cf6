#include "base/subprocess.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>

#include "base/error.hpp"
#include "base/text.hpp"

namespace berth {
namespace {

/// Shared with the child, which borrows our memory until it executes, and so may not allocate or take a lock.
struct Launch {
    const SpawnOptions& options;
    const char* program;
    char* const* argv;
    char* const* environment;
    std::vector<int>& descriptors;
    const char* failed_step = nullptr;
    int failed_errno = 0;
};

// The child calls the kernel directly: libc's wrappers would change every thread of the parent, and the sanitizers'
// would update state that belongs to the parent.
#define BERTH_IN_CHILD __attribute__((no_sanitize("address", "thread")))

BERTH_IN_CHILD bool install_descriptors(int* descriptors, int count) {
    for (int i = 0; i < count; ++i) {
        descriptors[i] = static_cast<int>(::syscall(SYS_fcntl, descriptors[i], F_DUPFD, count));
    }
    for (int i = 0; i < count; ++i) {
        if (::syscall(SYS_dup2, descriptors[i], i) < 0) return false;
    }
    return ::syscall(SYS_close_range, count, ~0U, CLOSE_RANGE_CLOEXEC) == 0;
}

BERTH_IN_CHILD bool drop_privileges() {
    const long score = ::syscall(SYS_open, "/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    const uid_t id = confined_uid(static_cast<pid_t>(::syscall(SYS_getpid)));
    const rlimit no_core{0, 0};
    return ::syscall(SYS_write, score, "500", 3) == 3 && ::syscall(SYS_setrlimit, RLIMIT_CORE, &no_core) == 0 &&
           ::syscall(SYS_chdir, "/") == 0 && ::syscall(SYS_setgroups, 0, nullptr) == 0 &&
           ::syscall(SYS_setresuid, id, id, id) == 0 && ::syscall(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

BERTH_IN_CHILD int run_child(void* argument) {
    Launch& launch = *static_cast<Launch*>(argument);
    const std::array<std::uint64_t, 4> zeros{};  // The default action, and the empty set.
    for (int number = 1; number < NSIG; ++number) ::syscall(SYS_rt_sigaction, number, &zeros, nullptr, 8);
    ::syscall(SYS_setsid);
    if (!launch.options.detached) ::syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);

    const int network = launch.options.network_namespace;
    const gid_t group = launch.options.group;
    if (group != 0 && ::syscall(SYS_setresgid, group, group, group) != 0) {
        launch.failed_step = "set the group of";
    } else if (network >= 0 && ::syscall(SYS_setns, network, CLONE_NEWNET) != 0) {
        launch.failed_step = "enter the network of";
    } else if (!install_descriptors(launch.descriptors.data(), static_cast<int>(launch.descriptors.size()))) {
        launch.failed_step = "pass descriptors to";
    } else if (launch.options.confined && !drop_privileges()) {
        launch.failed_step = "confine";
    } else {
        ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &zeros, nullptr, 8);
        ::syscall(SYS_execve, launch.program, launch.argv, launch.environment);
        launch.failed_step = "execute";
    }
    launch.failed_errno = errno;
    return 127;
}

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
    pointers.push_back(nullptr);
    return pointers;
}

bool wait_readable(const Fd& fd, Deadline deadline) {
    for (;;) {
        const auto left = std::chrono::ceil<Millis>(deadline - Clock::now()).count();
        pollfd request{fd.get(), POLLIN, 0};
        if (::poll(&request, 1, static_cast<int>(std::clamp<std::int64_t>(left, 0, 60'000))) > 0) return true;
        if (Clock::now() >= deadline) return false;
    }
}

}  // namespace

uid_t confined_uid(pid_t pid) { return 0x7800'0000U + static_cast<uid_t>(pid); }

Subprocess Subprocess::spawn(const SpawnOptions& options) {
    const std::optional<Path> program = find_program(options.argv.at(0));
    if (!program) throw Error(Code::failed_precondition, options.argv[0] + " is not installed; see `berth doctor`");
    const Fd null = open_file("/dev/null", O_RDWR);
    std::vector<int> descriptors = options.descriptors;
    std::ranges::replace(descriptors, -1, null.get());
    const std::vector<char*> argv = c_strings(options.argv);
    const std::vector<char*> environment = options.environment ? c_strings(*options.environment) : std::vector<char*>();
    Launch launch{options, program->c_str(), argv.data(), options.environment ? environment.data() : environ,
                  descriptors};

    sigset_t all;
    sigset_t previous;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &previous);
    alignas(16) std::array<char, 64 * kib> stack;
    int pidfd = -1;
    const pid_t pid = ::clone(run_child, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | CLONE_PIDFD | SIGCHLD,
                              &launch, &pidfd);
    const int clone_errno = errno;
    ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (pid < 0) throw system_error("start " + options.argv[0], clone_errno);

    Subprocess child(pid, Fd(pidfd));
    if (launch.failed_step != nullptr) {
        child.reap();
        throw system_error(std::string(launch.failed_step) + " " + program->string(), launch.failed_errno);
    }
    return child;
}

std::optional<Subprocess> Subprocess::find(pid_t pid) {
    Fd pidfd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
    if (!pidfd && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) throw system_error("pidfd_open");
    if (!pidfd) return std::nullopt;
    return Subprocess(pid, std::move(pidfd));
}

void Subprocess::signal(int number) const { ::syscall(SYS_pidfd_send_signal, pidfd_.get(), number, nullptr, 0); }

Fd Subprocess::end_notifier() const { return Fd(check(::fcntl(pidfd_.get(), F_DUPFD_CLOEXEC, 0), "dup")); }

Fd Subprocess::borrow(int descriptor) const {
    return Fd(static_cast<int>(::syscall(SYS_pidfd_getfd, pidfd_.get(), descriptor, 0)));
}

bool Subprocess::wait(Deadline deadline) const { return wait_readable(pidfd_, deadline); }

int Subprocess::reap() const {
    siginfo_t info{};
    if (::waitid(P_PIDFD, pidfd_.get(), &info, WEXITED) != 0) return -1;
    return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

std::optional<Path> find_program(const std::string& name) {
    if (name.contains('/')) return ::access(name.c_str(), X_OK) == 0 ? std::optional<Path>(name) : std::nullopt;
    const char* path = ::secure_getenv("PATH");
    for (const auto& directory : split(std::string(path != nullptr ? path : "") + ":/usr/bin:/usr/sbin:/sbin", ':')) {
        Path candidate = Path(directory) / name;
        if (candidate.is_absolute() && ::access(candidate.c_str(), X_OK) == 0) return candidate;
    }
    return std::nullopt;
}

Path program_directory() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

std::string run_program(const std::vector<std::string>& argv, Deadline deadline,
                        const std::function<void(std::string_view line)>& on_line) {
    constexpr std::size_t kept = 1500;
    Pipe output = make_pipe();
    const Subprocess child =
        Subprocess::spawn({.argv = argv, .descriptors = {-1, output.write.get(), output.write.get()}});
    output.write.reset();

    std::string tail;
    std::string line;
    std::array<char, 4 * kib> buffer;
    while (wait_readable(output.read, deadline)) {
        const ssize_t count = ::read(output.read.get(), buffer.data(), buffer.size());
        if (count <= 0) break;
        tail.append(buffer.data(), count);
        tail.erase(0, tail.size() - std::min(tail.size(), kept));
        for (const char c : std::string_view(buffer.data(), count)) {
            if (c != '\n' && line.size() < kept) line += c;
            if (c == '\n' && on_line) on_line(line);
            if (c == '\n') line.clear();
        }
    }
    const bool ended = child.wait(deadline);
    if (!ended) child.signal(SIGKILL);
    const int status = child.reap();
    if (status == 0) return tail;
    throw Error(Code::internal, argv[0] + (ended ? " failed with status " + std::to_string(status) : " timed out") +
                                    ": " + join(split(trim(tail), '\n'), " | "));
}

}  // namespace berth
