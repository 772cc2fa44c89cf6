#include "guest/agent.hpp"

#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>

#include "guest/boot/boot.hpp"
#include "guest/boot/defaults.hpp"
#include "guest/boot/drives.hpp"
#include "guest/core/namespaces.hpp"
#include "guest/files/file_calls.hpp"
#include "guest/process/programs.hpp"
#include "guest/reclaim/page_cache.hpp"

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

std::optional<Deadline> sooner(std::optional<Deadline> a, std::optional<Deadline> b) {
    return a && (!b || *a < *b) ? a : b;
}

pid_t start_child(const std::function<void()>& work) {
    const pid_t pid = check(::fork(), "fork");
    if (pid != 0) return pid;
    // Not even an exception may lead it back into the agent's loop.
    const ScopeExit end([] { ::_exit(0); });
    ::close_range(3, ~0U, 0);
    work();
    return 0;
}

}  // namespace

Agent::Agent(Trust trust)
    : trust_(std::move(trust)),
      host_(poller_, {.resume = [this](const channel::Resume& request) { resume(request); },
                      .request = [this](StreamId stream, const channel::Request& request) { serve(stream, request); },
                      .credit =
                          [this](StreamId stream) {
                              processes_.credit(stream);
                              bridges_.pump(stream);
                              zeros_.credit(stream);
                          },
                      .input =
                          [this](StreamId stream, std::string_view bytes) {
                              bridges_.input(stream, bytes);
                              zeros_.input(stream, bytes);
                          },
                      .abandoned =
                          [this](StreamId stream) {
                              processes_.abandoned(stream);
                              bridges_.abandon(stream);
                              zeros_.abandon(stream);
                          },
                      .disconnected =
                          [this] {
                              processes_.hold_readers();
                              bridges_.abandon_all();
                              zeros_.abandon_all();
                          }}),
      processes_(poller_, host_, workload_),
      helpers_(workload_.make_tree()),
      bridges_(poller_, host_),
      monitor_(poller_, host_),
      child_signals_(take_child_signals()),
      child_watch_(poller_.watch(child_signals_, EPOLLIN, [this] { reap(); })) {}

void Agent::run() {
    for (;;) {
        try {
            host_.flush();
            if (new_hostname_ && !frozen_at_) thaw();
            std::optional<Deadline> due = sooner(host_.tick(), trimmer_.tick());
            if (!frozen_at_) due = sooner(sooner(due, processes_.tick()), usage_.tick(processes_.idle()));
            if (!frozen_at_ && !has_shut_down_) due = sooner(sooner(due, supervisor_.tick()), thrashing_.tick());
            // A command may have ended just now.
            host_.flush();
            poller_.poll(due);
        } catch (const std::exception& error) {
            // A workload can make any system call fail for a while. PID 1 carries on.
            std::ignore = std::fprintf(stderr, "berth-guest: %s\n", error.what());
        }
    }
}

void Agent::serve(StreamId stream, const channel::Request& request) {
    if (new_hostname_) request.call == Call::freeze ? write_hostname() : thaw();
    const json::value& arguments = request.arguments;
    json::value result;
    if (request.call == Call::freeze || request.call == Call::shutdown || channel::has_agent_write(request.call))
        trimmer_.thaw_orphans();
    switch (request.call) {
        case Call::attach: processes_.attach(stream, from_json<channel::Attach>(arguments)); return;
        case Call::sync: return start_sync(stream, ::sync);
        case Call::trim: return trimmer_.start(stream, from_json<channel::Trim>(arguments));
        case Call::drop_cache:
            if (has_much_cache()) return start_sync(stream, drop_cache);
            break;
        case Call::freeze:
            workload_.set_frozen(true);
            frozen_at_ = frozen_at_.value_or(Clock::now());
            connections_.note();
            usage_.note_snapshot();
            break;
        case Call::status:
            // If the server ended before it could stop the VM, the next one's heartbeat ends it.
            if (has_shut_down_) throw Error(Code::conflict, "it has shut down");
            result = to_json(channel::Status{workload_.cpu_micros()});
            balloon_.load_if_needed();
            break;
        case Call::list_processes:
            result = to_json(processes_.list(from_json<channel::ListProcesses>(arguments)));
            break;
        case Call::get_process: result = to_json(processes_.get(from_json<std::string>(arguments))); break;
        case Call::send_signal: processes_.signal(from_json<channel::SendSignal>(arguments)); break;
        case Call::shutdown: shut_down_all(); break;
        case Call::has_init: result = Systemd::is_installed(); break;
        case Call::start_init: systemd_.start(); break;
        case Call::start_apps: supervisor_.start(from_json<std::vector<App>>(arguments)); break;
        case Call::list_apps: result = to_json(supervisor_.statuses()); break;
        case Call::app_log: result = to_json(supervisor_.log_of(from_json<std::string>(arguments))); break;
        case Call::write_input: {
            const auto input = from_json<channel::WriteInput>(arguments);
            return processes_.find(input.process).input().write(input, stream);
        }
        case Call::resize: {
            const auto resize = from_json<channel::Resize>(arguments);
            processes_.find(resize.process).resize(resize.size);
            break;
        }
        case Call::connect: return bridges_.connect(stream, from_json<std::uint16_t>(arguments));
        case Call::mount: {
            const auto mounts = from_json<std::vector<channel::Mount>>(arguments);
            mount_volumes(mounts);
            for (const channel::Mount& mount : mounts) executions_.add(mount.path);
            break;
        }
        case Call::mount_for_step: step_mounts_.replace(from_json<std::vector<channel::StepMount>>(arguments)); break;
        case Call::prepare_build:
            if (!std::exchange(builds_, true)) uncover_disk();
            provide_standard_files();
            trust_.install();
            break;
        case Call::stop_monitor:
            monitor_.stop();
            result = to_json(channel::MonitorState());
            break;
        case Call::usage: result = to_json(usage_.report()); break;
        case Call::programs: result = to_json(running_programs()); break;
        case Call::zeros: return zeros_.start(stream, from_json<std::int64_t>(arguments));
        case Call::poll_watcher: result = watchers_.poll(from_json<channel::FileCall>(arguments).cursor); break;
        case Call::remove_watcher: watchers_.remove(from_json<channel::FileCall>(arguments).cursor); break;
        default: return serve_files(stream, request);
    }
    host_.reply(stream, std::move(result));
    if (request.call == Call::freeze) host_.fall_silent();
}

void Agent::serve_files(StreamId stream, const channel::Request& request) {
    const Call which = request.call;
    const auto call = from_json<channel::FileCall>(request.arguments);
    Helper helper = Helper::start(helpers_, [&](HelperLink& link) {
        return which == Call::changes ? to_json(monitor_.report(call, link)) : serve_file_call(which, call, link);
    });
    if (which == Call::monitor) return monitor_.start(stream, std::move(helper));
    if (which == Call::add_watcher) return watchers_.add(stream, std::move(helper));
    bridges_.add(stream, std::move(helper), which != Call::write && which != Call::unpack);
}

void Agent::resume(const channel::Resume& request) {
    set_clock(request.clock);
    // Entropy comes with a new VM.
    if (!request.entropy.empty()) {
        random_.reseed(request.entropy);
        connections_.abort();
    }
    if (request.identity) {
        trimmer_.thaw_orphans();
        if (identity_.assume(*request.identity)) systemd_.renew_journal();
        processes_.release_holds();
        usage_.clear();
        new_hostname_ = request.identity->hostname;
        return;
    }
    thaw();
}

/// A write to the disk is slow after a restore, so the one for a new identity comes after the reply.
void Agent::write_hostname() {
    const auto hostname = std::exchange(new_hostname_, std::nullopt);
    if (!hostname) return;
    if (!may_be_frozen(mounted_drives().front())) return name_in_hosts(*hostname);
    // The write waits for whoever has frozen the filesystem, who may need this agent.
    start_child([&] { name_in_hosts(*hostname); });
}

void Agent::thaw() {
    // Under some VMMs the monotonic clock runs on through a pause.
    if (const auto since = std::exchange(frozen_at_, std::nullopt)) processes_.postpone(Clock::now() - *since);
    const ScopeExit let_run([this] { workload_.set_frozen(false); });
    write_hostname();
}

void Agent::shut_down_all() {
    workload_.set_frozen(false);
    executions_.stop();
    if (std::exchange(has_shut_down_, true)) {
        shut_down({}, std::nullopt);
    } else {
        shut_down(processes_.stop_signals(), systemd_.pid());
    }
    // The sync of a snapshot still needs a child.
    if (systemd_.pid()) start_children_beside(std::nullopt);
}

/// In a child, because it lasts as long as the workload keeps writing.
void Agent::start_sync(StreamId stream, void (*work)()) { syncs_[start_child(work)] = stream; }

void Agent::reap() {
    signalfd_siginfo ignored{};
    std::ignore = ::read(child_signals_.get(), &ignored, sizeof ignored);
    int status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
        if (const auto sync = syncs_.extract(pid)) host_.reply(sync.mapped());
        trimmer_.child_exited(pid, status);
        processes_.child_exited(pid, status);
        if (has_shut_down_ || pid != systemd_.pid()) continue;
        systemd_.exited(status);
        supervisor_.start_over();
    }
}

}  // namespace berth::guest
