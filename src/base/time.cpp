#include "base/time.hpp"

#include <array>
#include <ctime>
#include <tuple>

namespace berth {
namespace {

class SystemTime final : public TimeSource {
public:
    Timestamp now() const override { return berth::now(); }
    Deadline monotonic() const override { return Clock::now(); }
};

}  // namespace

const TimeSource& system_time() {
    static const SystemTime only;
    return only;
}

Timestamp now() {
    return std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::system_clock::now().time_since_epoch())
        .count();
}

std::string to_rfc3339(Timestamp time) {
    const std::time_t seconds = time / 1'000'000;
    std::tm parts{};
    std::ignore = ::gmtime_r(&seconds, &parts);
    std::array<char, 32> text{};
    const std::size_t length = std::strftime(text.data(), text.size(), "%FT%T.", &parts);
    return std::string(text.data(), length) + std::to_string(1'000'000 + (time % 1'000'000)).substr(1) + "Z";
}

std::optional<Timestamp> parse_rfc3339(std::string_view text) {
    const std::string whole(text);
    std::tm parts{};
    const char* rest = ::strptime(whole.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
    if (rest == nullptr) return std::nullopt;
    Timestamp time = ::timegm(&parts) * 1'000'000;
    if (*rest == '.') {
        ++rest;
        for (Timestamp unit = 100'000; *rest >= '0' && *rest <= '9'; unit /= 10) time += (*rest++ - '0') * unit;
    }
    rest = ::strptime(rest, "%z", &parts);
    if (rest != whole.data() + whole.size()) return std::nullopt;
    return time - (parts.tm_gmtoff * 1'000'000);
}

std::optional<Millis> parse_duration(std::string_view text) {
    constexpr std::string_view units = "smhd";
    constexpr std::array<std::int64_t, 4> unit_millis{1000, 60'000, 3'600'000, 86'400'000};
    if (text.size() < 2 || text.size() > 24 || !units.contains(text.back())) return std::nullopt;
    const std::int64_t unit = unit_millis.at(units.find(text.back()));
    text.remove_suffix(1);
    if (text.front() == '.' || text.back() == '.') return std::nullopt;

    // 23 digits times a day's milliseconds fit in 128 bits, so the arithmetic is exact.
    __int128 digits = 0;
    __int128 scale = 1;
    bool fraction = false;
    for (const char c : text) {
        if (c == '.' && !fraction) {
            fraction = true;
            continue;
        }
        if (c < '0' || c > '9') return std::nullopt;
        digits = digits * 10 + (c - '0');
        if (fraction) scale *= 10;
    }
    const __int128 millis = (digits * unit + scale - 1) / scale;
    if (millis == 0 || millis > Millis(24h * 36500).count()) return std::nullopt;
    return Millis(static_cast<std::int64_t>(millis));
}

std::string format_duration(Millis duration) {
    std::string text = std::to_string(duration.count() / 1000);
    if (const auto rest = duration.count() % 1000; rest != 0) {
        text += "." + std::to_string(1000 + rest).substr(1);
        text.erase(text.find_last_not_of('0') + 1);
    }
    return text + "s";
}

}  // namespace berth
