// Reading a value that must be neither an argument nor shown.
#pragma once

#include <optional>
#include <string>

namespace berth::cli {

/// From the file, or else from standard input, without the white space around it.
std::string read_hidden_value(const std::optional<std::string>& file);

}  // namespace berth::cli
