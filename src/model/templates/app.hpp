// The programs that a template keeps running, as SPACE's `set_runtime` declares them.
#pragma once

#include "model/command.hpp"

namespace berth {

struct App {
    std::string name;
    Command command;
    std::vector<std::string> ready;  ///< Empty if it is ready once it has been executed.
    Millis startup_timeout{};
    bool required = false;
};
BERTH_RECORD(App, name, command, ready, startup_timeout, required)

/// `exited` is after an exit with 0, and `failed` after too many others.
BERTH_ENUM(AppState, running, restarting, exited, failed)

struct AppStatus {
    std::string name;
    AppState state = AppState::running;
    bool launched = false;  ///< It has been executed at least once.
    std::int64_t restarts = 0;
    std::optional<int> pid;
    std::optional<int> exit_code;  ///< Of its last run that has ended.
};
BERTH_RECORD(AppStatus, name, state, launched, restarts, pid, exit_code)

constexpr std::size_t max_app_log = 32U << 10U;

}  // namespace berth
