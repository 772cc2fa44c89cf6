#include "guest/process/supervisor.hpp"

#include <csignal>

namespace berth::guest {
namespace {

constexpr auto restart_delay = 2s;
constexpr std::size_t max_restarts = 5;
constexpr auto restart_window = 30s;

std::string end_of(const std::string& log) { return log.substr(log.size() - std::min(log.size(), max_app_log)); }

}  // namespace

void Supervisor::start(const std::vector<App>& apps) {
    if (!apps_.empty()) return;
    for (const App& app : apps) launch(apps_.emplace_back(app.command, AppStatus{app.name}));
}

void Supervisor::start_over() {
    for (Supervised& app : apps_) {
        if (processes_.contains(app.process))
            note_end(app, 128 + SIGKILL, processes_.find(app.process).tail(max_app_log));
        app.recent_starts.clear();
        app.status.state = AppState::restarting;
        app.restart_at = after(restart_delay);
    }
}

void Supervisor::launch(Supervised& app) {
    app.recent_starts.push_back(Clock::now());
    app.status.state = AppState::running;
    app.process = ProcessId::generate().str();
    try {
        processes_.start(app.process, app.command);
    } catch (const Error& error) {
        note_end(app, 127, error.what() + std::string("\n"));
    }
}

void Supervisor::note_end(Supervised& app, int code, const std::string& output) {
    app.process.clear();
    app.earlier_log = end_of(app.earlier_log + output);
    app.status.exit_code = code;
    app.restart_at = after(restart_delay);
    std::erase_if(app.recent_starts, [&](Deadline start) { return start + restart_window < app.restart_at; });
    app.status.state = code == 0                                 ? AppState::exited
                       : app.recent_starts.size() > max_restarts ? AppState::failed
                                                                 : AppState::restarting;
}

std::optional<Deadline> Supervisor::tick() {
    std::optional<Deadline> next;
    for (Supervised& app : apps_) {
        if (app.status.state == AppState::restarting && app.restart_at <= Clock::now()) {
            ++app.status.restarts;
            launch(app);
        }
        if (processes_.contains(app.process)) {
            Process& process = processes_.find(app.process);
            app.status.launched = app.status.launched || process.has_started();
            // What it has left running would hold its port against the next run.
            if (process.has_exited()) process.signal(SIGKILL);
            if (const std::optional<Exit> exit = process.info().exit)
                note_end(app, exit->code, process.tail(max_app_log));
        }
        if (app.status.state == AppState::restarting) next = std::min(app.restart_at, next.value_or(app.restart_at));
    }
    return next;
}

std::vector<AppStatus> Supervisor::statuses() const {
    std::vector<AppStatus> all;
    for (const Supervised& app : apps_) {
        AppStatus& status = all.emplace_back(app.status);
        if (processes_.contains(app.process)) status.pid = processes_.find(app.process).info().pid;
    }
    return all;
}

Bytes Supervisor::log_of(const std::string& name) const {
    const auto app = std::ranges::find_if(apps_, [&](const Supervised& one) { return one.status.name == name; });
    if (app == apps_.end()) throw Error(Code::not_found, "the sandbox has no service " + quote(name));
    const bool runs = processes_.contains(app->process);
    return {end_of(app->earlier_log + (runs ? processes_.find(app->process).tail(max_app_log) : ""))};
}

}  // namespace berth::guest
