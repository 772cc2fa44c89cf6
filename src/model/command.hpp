// A command to run in a guest, and how it ended.
#pragma once

#include "base/record.hpp"

namespace berth {

using Environment = std::map<std::string, std::string>;

struct Command {
    std::vector<std::string> argv;
    Environment env;
    std::optional<std::string> cwd;
    std::optional<std::string> user;
    std::optional<Millis> timeout;  ///< Counts only the time that the guest runs.
    std::string stdin_base64;       ///< The process reads this, and then the end of the file.
};
BERTH_RECORD(Command, argv, env, cwd, user, timeout, stdin_base64)

BERTH_ENUM(ExitStatus, exited, signaled, timed_out)

struct Exit {
    ExitStatus status = ExitStatus::exited;
    int code = 0;  ///< The process's own, 128 plus the signal, or 124 after a timeout.
    std::optional<int> signal;
    Timestamp ended_at = 0;
};
BERTH_RECORD(Exit, status, code, signal, ended_at)

struct ProcessInfo {
    std::string id;
    int pid = 0;
    std::vector<std::string> argv;
    std::string cwd;
    std::string user;
    std::optional<Exit> exit;
};
BERTH_RECORD(ProcessInfo, id, pid, argv, cwd, user, exit)

}  // namespace berth
