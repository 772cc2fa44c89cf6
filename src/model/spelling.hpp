// What to tell someone who has mistyped a name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace berth {

/// Asks whether the nearest of `known` was meant. If none is near, it lists them all.
std::string suggest(std::string_view typed, const std::vector<std::string>& known);

}  // namespace berth
