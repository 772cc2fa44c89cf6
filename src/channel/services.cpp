#include "channel/services.hpp"

namespace berth::channel {
namespace {

/// systemctl fails until systemd listens. A unit that has failed leaves it `degraded`.
constexpr const char* await_boot = R"sh(
until case $(systemctl is-system-running --wait) in running | degraded | maintenance) ;; *) false ;; esac; do
    sleep 0.05
done)sh";

Error not_ready(const std::string& what, const std::string& words) {
    return {Code::failed_precondition, what + (words.empty() ? "" : ": " + words)};
}

Task<json::value> call(const Opener& open, Call which, json::value arguments = nullptr) {
    const Deadline deadline = co_await deadline_in(1min);
    co_return co_await await_result(co_await open({which, std::move(arguments)}), deadline);
}

Task<bool> has_init(const Opener& open, const TemplateConfig& config) {
    try {
        co_return config.boots_init&& co_await call(open, Call::has_init) == true;
    } catch (const Error& error) {
        // The agent of a worker that has yet to be upgraded does not know the call.
        if (describe(error.code()).retryable) throw;
    }
    co_return false;
}

Task<> boot_init(const Opener& open, const TemplateConfig& config) {
    const Deadline deadline = co_await deadline_in(config.ready_timeout);
    co_await call(open, Call::start_init);
    OwnCommand wait = co_await OwnCommand::start(
        open, {.argv = {"/bin/sh", "-c", await_boot}, .cwd = "/", .user = "root", .timeout = config.ready_timeout});
    if (const std::optional<Exit> exit = co_await wait.wait(deadline); !exit || exit->code != 0)
        throw not_ready("systemd, which ENV BERTH_INIT=none leaves out, did not boot within " +
                            format_duration(config.ready_timeout),
                        wait.last_words());
}

Task<> check_readiness(const Opener& open, const App& app, Deadline deadline, bool& is_ready) {
    Command check = app.command;
    check.argv = app.ready;
    check.timeout = app.startup_timeout;
    OwnCommand running = co_await OwnCommand::start(open, std::move(check));
    const std::optional<Exit> exit = co_await running.wait(deadline);
    is_ready = exit && exit->code == 0;
}

Task<> await_app(const Opener& open, App app) {
    const TimeSource& clock = clock_of(co_await boost::asio::this_coro::executor);
    const Deadline deadline = clock.after(app.startup_timeout);
    for (Millis pause = 50ms; !clock.has_passed(deadline); pause = std::min<Millis>(2 * pause, 1s)) {
        co_await sleep_for(pause);
        const auto all = from_guest<std::vector<AppStatus>>(co_await call(open, Call::list_apps));
        const auto status = std::ranges::find(all, app.name, &AppStatus::name);
        if (status == all.end() || status->state == AppState::failed) break;
        bool is_ready = status->launched && app.ready.empty();
        if (status->launched && !is_ready) co_await unless_refused(check_readiness(open, app, deadline, is_ready));
        if (is_ready) co_return;
    }
    if (!app.required) co_return;
    const std::string log = from_guest<Bytes>(co_await call(open, Call::app_log, to_json(app.name))).value;
    throw not_ready("the app " + app.name + " did not become ready", last_words_of(log));
}

Task<> start_apps(const Opener& open, const TemplateConfig& config) {
    std::vector<App> apps = config.apps;
    for (App& app : apps) app.command = config.complete(app.command);
    co_await call(open, Call::start_apps, to_json(apps));
    std::vector<Task<>> waits;
    waits.reserve(apps.size());
    for (App& app : apps) waits.push_back(await_app(open, std::move(app)));
    co_await all_of(std::move(waits));
}

Task<> run_start_command(const Opener& open, const TemplateConfig& config) {
    const TimeSource& clock = clock_of(co_await boost::asio::this_coro::executor);
    const Deadline deadline = clock.after(config.ready_timeout);
    std::optional<OwnCommand> service;
    if (!config.start.empty())
        service = co_await OwnCommand::start(
            open, config.complete({.argv = config.start, .stop_signal = config.stop_signal}));
    // With no check, it gets a moment in which to fail.
    for (Millis pause = config.ready.empty() ? 1s : 100ms;; pause = std::min<Millis>(2 * pause, 1s)) {
        const std::optional<Exit> exit = service ? co_await service->wait(clock.after(pause)) : std::nullopt;
        if (exit && exit->code != 0)
            throw not_ready("the start command exited with code " + std::to_string(exit->code), service->last_words());
        if (config.ready.empty()) co_return;
        if (!service || exit) co_await sleep_for(pause);

        OwnCommand check =
            co_await OwnCommand::start(open, config.complete({.argv = config.ready, .timeout = config.ready_timeout}));
        const std::optional<Exit> verdict = co_await check.wait(deadline);
        if (verdict && verdict->code == 0) co_return;
        if (clock.has_passed(deadline))
            throw not_ready("the ready check did not pass within " + format_duration(config.ready_timeout),
                            check.last_words());
    }
}

}  // namespace

Task<Services> find_services(Opener open, TemplateConfig config) {
    const bool found = co_await has_init(open, config);
    co_return Services{std::move(config), found};
}

Task<> start_services(Opener open, Services services) {
    const TemplateConfig& config = services.config;
    // A unit that hangs must not keep the rest from starting.
    const std::optional<Error> unbooted = services.has_init ? co_await attempt(boot_init(open, config)) : std::nullopt;
    if (unbooted && unbooted->code() != Code::failed_precondition) throw Error(*unbooted);
    std::vector<Task<>> steps;
    if (!config.apps.empty()) steps.push_back(start_apps(open, config));
    steps.push_back(run_start_command(open, config));
    co_await all_of(std::move(steps));
    if (unbooted) throw Error(*unbooted);
}

}  // namespace berth::channel
