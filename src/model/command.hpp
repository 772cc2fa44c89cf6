// A command to run in a guest, and how it ended.
#pragma once

#include "base/record.hpp"

namespace berth {

using Environment = std::map<std::string, std::string>;

constexpr const char* default_path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A quarter of the usual limit on the stack. Linux also counts the variables, and 9 bytes for each string.
constexpr std::size_t max_argv_bytes = 2U << 20U;

inline bool starts_at_home(std::string_view path) { return path == "~" || path.starts_with("~/"); }

inline std::string with_home(const std::string& path, const std::string& home) {
    return starts_at_home(path) ? home + path.substr(1) : path;
}

struct TerminalSize {
    std::uint16_t cols = 80;
    std::uint16_t rows = 24;
};
BERTH_RECORD(TerminalSize, cols, rows)

struct Command {
    std::vector<std::string> argv;
    Environment env;
    std::optional<std::string> cwd;
    std::optional<std::string> user;
    std::optional<Millis> timeout;  ///< Counts only the time that the guest runs.
    std::string stdin_base64;       ///< The process reads this, and then the end of the file.
    bool open_stdin = false;        ///< The end of the file does not come until it is sent.
    std::optional<TerminalSize> pty;
    std::optional<std::string> tag;
    std::string note;                ///< The guest keeps it for whoever lists the process.
    std::optional<int> stop_signal;  ///< What it gets first at a shutdown.

    /// It gets the variables that Docker sets, and not those of a login. Without a value, the template decides.
    std::optional<bool> as_container;
};
BERTH_RECORD(Command, argv, env, cwd, user, timeout, stdin_base64, open_stdin, pty, tag, note, stop_signal,
             as_container)

BERTH_ENUM(ExitStatus, exited, signaled, timed_out)

struct Exit {
    ExitStatus status = ExitStatus::exited;
    int code = 0;  ///< The process's own, 128 plus the signal, or 124 after a timeout.
    std::optional<int> signal;
    Timestamp ended_at = 0;
    bool output_open = false;  ///< A process that it left running could still write, and that would be discarded.
    bool oom_killed = false;   ///< It has failed, and the kernel has killed one of its processes for lack of memory.

    // Of all its processes together. The agent of 0.1.0 gives neither.
    std::optional<std::int64_t> cpu_micros;
    std::optional<std::int64_t> peak_memory_bytes;
};
BERTH_RECORD(Exit, status, code, signal, ended_at, output_open, oom_killed, cpu_micros, peak_memory_bytes)

struct ProcessInfo {
    std::string id;
    int pid = 0;
    std::vector<std::string> argv;  ///< Up to about 256 KiB of it.
    std::string cwd;
    std::string user;
    std::optional<Exit> exit;
    std::optional<std::string> tag;
    std::string note;
    bool on_terminal = false;
    std::int64_t chunks = 0;  ///< Of output, so far.
};
BERTH_RECORD(ProcessInfo, id, pid, argv, cwd, user, exit, tag, note, on_terminal, chunks)

}  // namespace berth
