// The ratios as a picture. Each bar is drawn to its own scale, so that all targets lie on one line.
#include <fmt/format.h>

#include "cli/bench/results.hpp"

namespace berth::cli::benchmark {
namespace {

constexpr int top = 56;
constexpr int row_height = 22;
constexpr int left = 300;
constexpr int target_width = 180;
constexpr double longest = 2;

std::string escaped(std::string_view text) {
    std::string safe;
    for (const char letter : text) safe += letter == '<' ? "&lt;" : letter == '&' ? "&amp;" : std::string(1, letter);
    return safe;
}

std::string row_of(const Ratio& ratio, double target, std::size_t y) {
    const double value = ratio.measured.value();
    const std::string words = fmt::format("{:.2f} (target {} {}{})", value, ratio.is_upper_bound ? "≤" : "≥", target,
                                          ratio.missed() ? ", missed" : "");
    return fmt::format(
        R"(<text x="{0}" y="{1}" text-anchor="end">{2}</text><rect x="{3}" y="{4}" width="{5:.0f}" height="14" )"
        R"(fill="{6}"/><text x="{7}" y="{1}">{8}</text>)"
        "\n",
        left - 8, y + 12, escaped(ratio.name), left, y, std::clamp(value / target, 0.0, longest) * target_width,
        ratio.missed() ? "#d9822b" : "#2f6fb0", left + (longest * target_width) + 8, words);
}

}  // namespace

std::string chart_of(const Results& results) {
    std::string rows;
    std::size_t y = top;
    for (const Ratio& ratio : results.ratios()) {
        if (ratio.target) rows += row_of(ratio, *ratio.target, std::exchange(y, y + row_height));
    }
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {0}" font-family="sans-serif" font-size="12">)"
        R"(<rect width="860" height="{0}" fill="white"/><text x="12" y="20" font-weight="bold">{1}</text>)"
        "\n{2}"
        R"(<path d="M{3} {4}V{5}" stroke="black"/><text x="{3}" y="{6}" text-anchor="middle">target</text></svg>)"
        "\n",
        y + 8, escaped(results.setting()), rows, left + target_width, top - 6, y, top - 10);
}

}  // namespace berth::cli::benchmark
