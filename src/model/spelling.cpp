#include "model/spelling.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace berth {
namespace {

constexpr std::size_t longest_compared = 64;

/// The same for `networkPolicy`, `network_policy` and `network-policy`.
std::string letters_of(std::string_view name) {
    std::string letters = to_lower(name.substr(0, longest_compared));
    std::erase_if(letters, [](char c) { return c == '_' || c == '-'; });
    return letters;
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<std::size_t> row(to.size() + 1);
    for (std::size_t i = 0; i < row.size(); ++i) row[i] = i;
    for (const char letter : from) {
        std::size_t diagonal = row[0]++;
        for (std::size_t i = 1; i < row.size(); ++i) {
            const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
            diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
        }
    }
    return row.back();
}

}  // namespace

std::string suggest(std::string_view typed, const std::vector<std::string>& known) {
    if (known.empty()) return "expected none";
    const std::string letters = letters_of(typed);
    const auto distance = [&](const std::string& name) { return edit_distance(letters, letters_of(name)); };
    const std::string nearest = std::ranges::min(known, {}, distance);
    const bool is_near = 2 * distance(nearest) <= std::max(letters.size(), letters_of(nearest).size());
    return is_near ? "did you mean " + nearest + "?" : "expected one of " + join(known, ", ");
}

}  // namespace berth
