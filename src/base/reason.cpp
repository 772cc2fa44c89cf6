#include "base/reason.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace berth {
namespace {

#define BERTH_WORD(name) #name,
constexpr auto reason_words = std::to_array<std::string_view>({"", BERTH_REASONS(BERTH_WORD)});
#undef BERTH_WORD

}  // namespace

std::string_view spell(Reason reason) { return reason_words.at(std::to_underlying(reason)); }

Reason reason_spelt(std::string_view word) {
    const auto* found = std::ranges::find(reason_words, word);
    return found == reason_words.end() ? Reason::none : static_cast<Reason>(found - reason_words.begin());
}

}  // namespace berth
