#include "guest/process/launch.hpp"

#include <linux/sched.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <csignal>
#include <system_error>

#include "guest/core/namespaces.hpp"
#include "guest/trust/trust.hpp"

namespace berth::guest {
namespace {

/// A system call that leaves errno alone, since the child shares the agent's. Returns minus the error number.
template <class A = long, class B = long, class C = long>
long raw_call(long number, A a = 0, B b = 0, C c = 0, long d = 0) {
    const auto wide = [](auto value) {
        if constexpr (std::is_pointer_v<decltype(value)>)
            return value;
        else
            return static_cast<long>(value);
    };
    asm volatile("mov %4, %%r10; syscall"
                 : "+a"(number)
                 : "D"(wide(a)), "S"(wide(b)), "d"(wide(c)), "r"(d)
                 : "rcx", "r10", "r11", "memory");
    return number;
}

/// clone3, with the child calling `entry(argument)` on its own stack. The C library has no wrapper for it.
long clone_and_call(clone_args* arguments, void (*entry)(Launch*), Launch* argument) {
    long result = SYS_clone3;
    asm volatile("syscall; test %%rax, %%rax; jnz 1f; mov %%rbx, %%rdi; call *%%rdx; 1:"
                 : "+a"(result)
                 : "D"(arguments), "S"(sizeof *arguments), "d"(entry), "b"(argument)
                 : "rcx", "r11", "cc", "memory");
    return result;
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    for (std::string& text : strings) pointers.push_back(text.data());
    pointers.push_back(nullptr);
    return pointers;
}

}  // namespace

Launch::Launch(const Command& command)
    : account_(require_account(command.user)),
      directory_((Path(account_.home) / with_home(command.cwd.value_or(""), account_.home)).string()),
      directory_given_(command.cwd.has_value()),
      on_terminal_(command.pty.has_value()),
      arguments_(command.argv) {
    if (!directory_given_) directory_ = account_.home;
    Environment variables = command.env;
    variables.insert({{"PATH", default_path}, {"HOME", account_.home}});
    if (utsname system{}; command.as_container.value_or(false) && ::uname(&system) == 0)
        variables.emplace("HOSTNAME", static_cast<const char*>(system.nodename));
    else
        variables.insert(
            {{"USER", account_.name}, {"LOGNAME", account_.name}, {"SHELL", account_.shell}, {"LANG", "C.UTF-8"}});
    if (on_terminal_) variables.emplace("TERM", "xterm-256color");
    variables.merge(Trust::variables());
    for (const auto& [name, value] : variables) environment_.push_back(std::string(name).append("=").append(value));

    const std::string& program = arguments_.at(0);
    if (program.contains('/')) {
        candidates_ = {program};
    } else {
        candidates_ = split(variables["PATH"], ':');
        for (std::string& candidate : candidates_) candidate.append(candidate.empty() ? "./" : "/").append(program);
    }
    argv_ = pointers_to(arguments_);
    envp_ = pointers_to(environment_);
}

pid_t Launch::start(const ProcessTree& tree, std::array<int, 3> streams) {
    streams_ = streams;
    mounts_ = children_mounts().get();
    Pipe progress = make_pipe();
    progress_ = std::move(progress.read);
    clone_args arguments{};
    arguments.flags = CLONE_VM | CLONE_INTO_CGROUP;
    arguments.exit_signal = SIGCHLD;
    arguments.stack = reinterpret_cast<std::uintptr_t>(stack_.data());
    arguments.stack_size = stack_.size();
    arguments.cgroup = tree.directory.get();
    const long pid = clone_and_call(&arguments, run_child, this);
    if (pid == -EAGAIN) throw Error(Code::capacity_unavailable, "the guest's process table is full");
    if (pid == -ENOMEM) throw Error(Code::capacity_unavailable, "the guest is out of memory");
    if (pid < 0) throw system_error("start a process", static_cast<int>(-pid));
    return static_cast<pid_t>(pid);
}

void Launch::run_child(Launch* launch) {
    const std::uint64_t no_signals = 0;
    const std::array<std::uint64_t, 4> default_action{};
    raw_call(SYS_setsid);
    raw_call(SYS_rt_sigaction, SIGPIPE, &default_action, 0, sizeof no_signals);
    raw_call(SYS_rt_sigprocmask, SIG_SETMASK, &no_signals, 0, sizeof no_signals);
    int target = 0;
    for (const int stream : launch->streams_) raw_call(SYS_dup2, stream, target++);
    if (launch->on_terminal_) raw_call(SYS_ioctl, 0, TIOCSCTTY);

    launch->own_pid_ = static_cast<pid_t>(raw_call(SYS_getpid));

    Step step = Step::credentials;
    long result = launch->mounts_ < 0 ? 0 : raw_call(SYS_setns, launch->mounts_, CLONE_NEWNS);
    if (result == 0) result = launch->become_user();
    if (result == 0) {
        step = Step::directory;
        result = raw_call(SYS_chdir, launch->directory_.c_str());
    }
    // An account whose home is missing starts in the root directory.
    if (result == 0 || (step == Step::directory && !launch->directory_given_)) {
        step = Step::execute;
        result = launch->execute();
    }
    launch->failed_errno_ = static_cast<int>(-result);
    launch->failed_step_ = step;
    for (;;) raw_call(SYS_exit, 127);
}

long Launch::become_user() const {
    long result = raw_call(SYS_setgroups, account_.groups.size(), account_.groups.data());
    if (result == 0) result = raw_call(SYS_setresgid, account_.gid, account_.gid, account_.gid);
    if (result == 0) result = raw_call(SYS_setresuid, account_.uid, account_.uid, account_.uid);
    return result;
}

long Launch::execute() const {
    long worst = -ENOENT;
    for (const std::string& candidate : candidates_) {
        const long result = raw_call(SYS_execve, candidate.c_str(), argv_.data(), envp_.data());
        if (result == -ENOENT || result == -ENOTDIR) continue;
        if (result != -EACCES) return result;
        worst = result;
    }
    return worst;
}

std::optional<Error> Launch::failure() const {
    const int number = failed_errno_;
    const Step step = failed_step_;
    if (step == Step::none) return std::nullopt;
    const std::string cause = ": " + std::generic_category().message(number);
    if (step == Step::credentials) return Error(Code::internal, "cannot become " + quote(account_.name) + cause);
    if (step == Step::directory) return Error(Code::invalid_request, "cannot enter cwd " + quote(directory_) + cause);
    return Error(Code::invalid_request, "cannot run " + quote(arguments_[0]) + cause,
                 number == ENOENT ? Reason::command_not_found : Reason::command_not_executable);
}

}  // namespace berth::guest
