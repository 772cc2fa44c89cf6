// Wall-clock timestamps, monotonic deadlines, and their text forms.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace berth {

using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
using Millis = std::chrono::milliseconds;

/// Microseconds since the Unix epoch.
using Timestamp = std::int64_t;

Timestamp now();

inline Timestamp operator+(Timestamp time, Millis duration) { return time + (duration.count() * 1000); }
inline Timestamp operator-(Timestamp time, Millis duration) { return time - (duration.count() * 1000); }

inline Deadline after(Clock::duration duration) { return Clock::now() + duration; }
inline double millis_since(Clock::time_point start) {
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// The clock that the control plane and the cluster are given. They read no other, so that a simulation can run them.
class TimeSource {
public:
    virtual ~TimeSource() = default;
    virtual Timestamp now() const = 0;
    virtual Deadline monotonic() const = 0;

    Deadline after(Clock::duration duration) const { return monotonic() + duration; }
    bool has_passed(Deadline deadline) const { return monotonic() >= deadline; }
};

/// It is safe from any thread.
const TimeSource& system_time();

std::string to_rfc3339(Timestamp time);
std::optional<Timestamp> parse_rfc3339(std::string_view text);

/// Parses a positive decimal and one of `s m h d`, up to 100 years, rounding up to a millisecond.
std::optional<Millis> parse_duration(std::string_view text);

/// In seconds: `90s`, `0.25s`.
std::string format_duration(Millis duration);

}  // namespace berth
