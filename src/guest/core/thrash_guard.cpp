#include "guest/core/thrash_guard.hpp"

#include <array>

#include "base/error.hpp"
#include "guest/core/proc_file.hpp"

namespace berth::guest {
namespace {

constexpr auto window = 5s;

/// A workload with more cache than this is left alone, however slow it is.
constexpr std::int64_t starved_cache = 16 * mib;
constexpr std::int64_t least_major_faults = 250;
constexpr std::int64_t page_bytes = 4 * kib;

}  // namespace

ThrashGuard::ThrashGuard(Poller& poller, const Fd& cgroup)
    : poller_(poller),
      cgroup_(cgroup),
      events_(check(::openat(cgroup.get(), "memory.events", O_RDONLY | O_CLOEXEC), "watch the memory limit")),
      sysrq_(open_file("/proc/sysrq-trigger", O_WRONLY)) {
    await_limit();
}

void ThrashGuard::await_limit() {
    // The file signals until it is read.
    std::array<char, 256> text;
    std::ignore = ::pread(events_.get(), text.data(), text.size(), 0);
    watch_ = poller_.watch(events_, EPOLLPRI, [this] {
        watch_.run();
        before_ = read();
        due_ = after(window);
    });
}

ThrashGuard::Reading ThrashGuard::read() const {
    const std::string text =
        read_start("memory.stat", 4 * kib, cgroup_.get()) + read_start("cpu.stat", 256, cgroup_.get());
    const auto number = [&](const std::string& key) { return number_after(text, "\n" + key + " ").value_or(0); };
    return {.cache_bytes = number("active_file") + number("inactive_file"),
            .major_faults = number("pgmajfault"),
            .reread_bytes = number("workingset_refault_file") * page_bytes,
            .user_micros = number("user_usec"),
            .system_micros = number("system_usec")};
}

bool ThrashGuard::thrashes(const Reading& before, const Reading& now) {
    return std::max(before.cache_bytes, now.cache_bytes) < starved_cache &&
           now.major_faults - before.major_faults >= least_major_faults &&
           now.reread_bytes - before.reread_bytes >= starved_cache &&
           (now.user_micros - before.user_micros) * 4 < now.system_micros - before.system_micros;
}

std::optional<Deadline> ThrashGuard::tick() {
    if (!due_ || Clock::now() < *due_) return due_;
    // The kernel picks the process, and says so on the console.
    if (thrashes(before_, read())) std::ignore = ::write(sysrq_.get(), "f", 1);
    await_limit();
    due_.reset();
    return due_;
}

}  // namespace berth::guest
