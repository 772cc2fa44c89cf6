#include "guest/process/usage_log.hpp"

#include <sys/statvfs.h>

#include "guest/core/proc_file.hpp"

namespace berth::guest {
namespace {

constexpr auto sample_interval = 5s;
constexpr std::size_t max_samples = 720;
constexpr std::size_t first_lines = 512;

}  // namespace

std::optional<Deadline> UsageLog::tick(bool idle) {
    if (due_ && *due_ <= Clock::now()) {
        due_.reset();
        sample();
    }
    if (!due_ && !idle) due_ = after(sample_interval);
    return due_;
}

std::vector<UsageSample> UsageLog::report() {
    if (samples_.empty() || samples_.back().at + 1s <= now()) sample();
    return {samples_.begin(), samples_.end()};
}

void UsageLog::note_snapshot() {
    if (std::exchange(was_saved_, true)) return;
    cpu_share();
    due_.reset();
}

/// The line is `cpu  user nice system idle iowait irq softirq steal ...`.
std::int64_t UsageLog::cpu_share() {
    std::vector<std::string> words = split(split(read_start("/proc/stat", first_lines), '\n')[0], ' ');
    words.resize(10);
    std::int64_t all = 0;
    std::int64_t idle = 0;
    for (std::size_t i = 2; i < words.size(); ++i) {
        const std::int64_t ticks = std::clamp<std::int64_t>(parse_integer(words[i]).value_or(0), 0, 1LL << 40);
        all += ticks;
        if (i == 5 || i == 6) idle += ticks;
    }
    const std::int64_t passed = all - std::exchange(all_ticks_, all);
    const std::int64_t rested = idle - std::exchange(idle_ticks_, idle);
    return passed <= 0 ? 0 : std::clamp<std::int64_t>(10'000 * (passed - rested) / passed, 0, 10'000);
}

void UsageLog::sample() {
    const std::string memory = read_start("/proc/meminfo", first_lines);
    const auto bytes = [&](const char* key) { return number_after(memory, key).value_or(0) * kib; };
    struct statvfs disk{};
    ::statvfs("/", &disk);
    if (samples_.size() == max_samples) samples_.pop_front();
    samples_.push_back({now(), cpu_share(), bytes("MemTotal:"), bytes("MemTotal:") - bytes("MemAvailable:"),
                        bytes("Cached:"), static_cast<std::int64_t>(disk.f_blocks * disk.f_frsize),
                        static_cast<std::int64_t>((disk.f_blocks - disk.f_bfree) * disk.f_frsize)});
}

}  // namespace berth::guest
