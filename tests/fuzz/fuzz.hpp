// What each libFuzzer target includes. It defines `fuzz`, and calls `require` on what must always hold.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <tuple>

namespace berth {

void fuzz(std::string_view input);

inline void require(bool holds, const char* what) {
    if (holds) return;
    std::ignore = std::fprintf(stderr, "violated: %s\n", what);
    std::abort();
}

/// Takes one byte off the front, to steer by.
inline std::uint8_t take_byte(std::string_view& input) {
    if (input.empty()) return 0;
    const auto byte = static_cast<std::uint8_t>(input[0]);
    input.remove_prefix(1);
    return byte;
}

/// Takes a line off the front.
inline std::string_view take_line(std::string_view& input) {
    const std::string_view line = input.substr(0, input.find('\n'));
    input.remove_prefix(std::min(line.size() + 1, input.size()));
    return line;
}

}  // namespace berth

// NOLINTNEXTLINE(misc-definitions-in-headers,readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    berth::fuzz({reinterpret_cast<const char*>(data), size});
    return 0;
}
