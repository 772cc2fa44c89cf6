#include "guest/process/stragglers.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.hpp"
#include "guest/core/proc_file.hpp"

namespace berth::guest {
namespace {

constexpr std::size_t max_processes = 256;
constexpr std::size_t max_threads = 64;
constexpr auto longest_wait = 30s;
constexpr auto longest_silence = 10s;

/// For a filter that has read all of its input, and sleeps.
constexpr auto longest_nap = 2s;

// In time on the CPU, so that a loaded guest or host loses no output.
constexpr auto filter_budget = 1s;    ///< For one whose input has not ended.
constexpr auto child_budget = 100ms;  ///< For any other process, which may have yet to become a filter.

/// From the state on.
std::vector<std::string> stat_fields(const Path& directory) {
    const std::string text = read_start(directory / "stat", 4 * kib);
    std::vector<std::string> fields = split(trim(std::string_view(text).substr(text.rfind(')') + 1)), ' ');
    fields.resize(20);
    return fields;
}

bool is_busy(const std::vector<std::string>& fields) { return fields[0] == "R" || fields[0] == "D"; }

bool has_busy_thread(const Path& process) {
    std::error_code gone;
    std::filesystem::directory_iterator thread(process / "task", gone);
    for (std::size_t count = 0; thread != std::filesystem::directory_iterator() && count < max_threads; ++count) {
        if (is_busy(stat_fields(thread->path()))) return true;
        thread.increment(gone);
    }
    return false;
}

struct PipeState {
    bool ended = false;
    bool has_bytes = false;
};

/// Nothing unless the process reads a pipe other than `except`.
std::optional<PipeState> input_pipe(const Path& process, ino_t except) {
    // Without asking the filesystem, which may be one that the workload serves.
    struct statx status{};
    if (::statx(AT_FDCWD, (process / "fd/0").c_str(), AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status) != 0 ||
        !S_ISFIFO(status.stx_mode) || status.stx_ino == except)
        return std::nullopt;
    // Opening a named pipe would not show its end, and could release a writer that waits for a reader.
    std::error_code gone;
    if (!std::filesystem::read_symlink(process / "fd/0", gone).native().starts_with("pipe:")) return PipeState();
    const Fd pipe(::open((process / "fd/0").c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    pollfd state{pipe.get(), POLLIN, 0};
    ::poll(&state, 1, 0);
    return PipeState{(state.revents & POLLHUP) != 0, (state.revents & POLLIN) != 0};
}

}  // namespace

bool Stragglers::passes_output_on(pid_t pid, bool held) {
    const Path process = "/proc/" + std::to_string(pid);
    // Before its input, so that one which becomes a filter in between is seen as one or the other.
    const std::vector<std::string> fields = stat_fields(process);
    const bool busy = is_busy(fields) || (fields[17] != "1" && has_busy_thread(process));
    const Millis cpu((parse_integer(fields[11]).value_or(0) + parse_integer(fields[12]).value_or(0)) * 1000 /
                     ::sysconf(_SC_CLK_TCK));
    const Seen& seen = seen_.try_emplace(pid, cpu, looks_ == 0).first->second;
    const std::optional<PipeState> input = input_pipe(process, own_input_);
    if (!input) return busy && seen.at_first_look && cpu - seen.cpu < child_budget;
    if (input->ended) return busy || held || input->has_bytes || Clock::now() < last_output_ + longest_nap;
    return (busy || held) && cpu - seen.cpu < filter_budget;
}

bool Stragglers::have_finished(bool held) {
    const Deadline time = Clock::now();
    if (time < next_look_) return false;
    if (held) postpone(time - looked_at_);
    if (time > since_ + longest_wait || time > last_output_ + longest_silence) return true;

    std::vector<std::string> pids = split(read_start("cgroup.procs", 4 * kib, tree_.directory.get()), '\n');
    pids.pop_back();
    pids.resize(std::min(pids.size(), max_processes));
    bool active = false;
    for (const std::string& pid : pids)
        active = passes_output_on(static_cast<pid_t>(parse_integer(pid).value_or(0)), held) || active;
    looked_at_ = Clock::now();
    // Looking takes time from those that are being waited for.
    next_look_ = looked_at_ + std::max<Clock::duration>(active ? 20ms : 2ms, (looked_at_ - time) * (active ? 4 : 0));
    ++looks_;
    // One look can miss output that moves from a process which it has yet to see to one that it has seen.
    quiet_looks_ = active ? 0 : quiet_looks_ + 1;
    return quiet_looks_ >= 2;
}

void Stragglers::postpone(Clock::duration delay) {
    for (Deadline* time : {&since_, &last_output_, &looked_at_}) *time = std::min(*time + delay, Clock::now());
}

}  // namespace berth::guest
