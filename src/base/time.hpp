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

std::string to_rfc3339(Timestamp time);
std::optional<Timestamp> parse_rfc3339(std::string_view text);

/// Parses a positive decimal and one of `s m h d`, up to 100 years, rounding up to a millisecond.
std::optional<Millis> parse_duration(std::string_view text);

/// In seconds: `90s`, `0.25s`.
std::string format_duration(Millis duration);

}  // namespace berth
