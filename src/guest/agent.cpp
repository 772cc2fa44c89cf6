#include "guest/agent.hpp"

#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>

#include "guest/boot.hpp"

namespace berth::guest {

using channel::Call;

namespace {

Fd take_child_signals() {
    std::ignore = std::signal(SIGPIPE, SIG_IGN);
    sigset_t signals;
    ::sigemptyset(&signals);
    ::sigaddset(&signals, SIGCHLD);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    return Fd(check(::signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC), "signalfd"));
}

}  // namespace

Agent::Agent()
    : host_(poller_, {.resume = [this](const channel::Resume& request) { resume(request); },
                      .request = [this](StreamId stream, const channel::Request& request) { serve(stream, request); },
                      .credit = [this](StreamId stream) { processes_.credit(stream); },
                      .abandoned = [this](StreamId stream) { processes_.abandoned(stream); },
                      .disconnected = [this] { processes_.hold_readers(); }}),
      processes_(poller_, host_, workload_),
      child_signals_(take_child_signals()),
      child_watch_(poller_.watch(child_signals_, EPOLLIN, [this] { reap(); })) {}

void Agent::run() {
    for (;;) {
        try {
            host_.flush();
            const std::optional<Deadline> host_due = host_.tick();
            const std::optional<Deadline> due = frozen_at_ ? std::nullopt : processes_.tick();
            poller_.poll(host_due ? std::min(*host_due, due.value_or(*host_due)) : due);
        } catch (const std::exception& error) {
            // A workload can make any system call fail for a while. PID 1 carries on.
            std::ignore = std::fprintf(stderr, "berth-guest: %s\n", error.what());
        }
    }
}

void Agent::serve(StreamId stream, const channel::Request& request) {
    const json::value& arguments = request.arguments;
    json::value result;
    switch (request.call) {
        case Call::attach: processes_.attach(stream, from_json<channel::Attach>(arguments)); return;
        case Call::sync: start_sync(stream); return;
        case Call::freeze:
            workload_.set_frozen(true);
            frozen_at_ = frozen_at_.value_or(Clock::now());
            connections_.note();
            break;
        case Call::status: result = to_json(channel::Status{workload_.cpu_micros()}); break;
        case Call::list_processes:
            result = to_json(processes_.list(from_json<channel::ListProcesses>(arguments)));
            break;
        case Call::get_process: result = to_json(processes_.get(from_json<std::string>(arguments))); break;
        case Call::send_signal: processes_.signal(from_json<channel::SendSignal>(arguments)); break;
        case Call::shutdown:
            workload_.set_frozen(false);
            shut_down();
            break;
    }
    host_.reply(stream, std::move(result));
    if (request.call == Call::freeze) host_.fall_silent();
}

void Agent::resume(const channel::Resume& request) {
    set_clock(request.clock);
    // Under some VMMs the monotonic clock runs on through a pause.
    if (const auto since = std::exchange(frozen_at_, std::nullopt)) processes_.postpone(Clock::now() - *since);
    // Entropy comes with a new VM.
    if (!request.entropy.empty()) {
        random_.reseed(request.entropy);
        connections_.abort();
    }
    if (request.identity) {
        identity_.assume(*request.identity);
        processes_.release_holds();
    }
    workload_.set_frozen(false);
}

/// In a child, because it lasts as long as the workload keeps writing.
void Agent::start_sync(StreamId stream) {
    const pid_t pid = check(::fork(), "fork");
    if (pid == 0) {
        ::close_range(3, ~0U, 0);
        ::sync();
        ::_exit(0);
    }
    syncs_[pid] = stream;
}

void Agent::reap() {
    signalfd_siginfo ignored{};
    std::ignore = ::read(child_signals_.get(), &ignored, sizeof ignored);
    int status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
        if (const auto sync = syncs_.extract(pid)) host_.reply(sync.mapped());
        processes_.child_exited(pid, status);
    }
}

}  // namespace berth::guest
