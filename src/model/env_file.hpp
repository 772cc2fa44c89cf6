// Files of variables, such as `.env`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace berth {

/// Returns `NAME=VALUE`, where a name alone has this process's value. Throws, naming `source` and the line but never a
/// value.
std::vector<std::string> parse_env_file(std::string_view text, const std::string& source);

}  // namespace berth
