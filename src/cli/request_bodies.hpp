// Command-line options as the API's JSON.
#pragma once

#include "cli/commands.hpp"

namespace berth::cli {

json::object sandbox_body(const SandboxOptions& options);

/// Only the members that an option gave.
json::object network_body(const NetworkOptions& options);
json::array destinations_body(const std::vector<std::string>& rules, const std::string& flag);

/// Splits each at its commas, except those between ports.
std::vector<std::string> split_rules(const std::vector<std::string>& lists);

json::object command_body(const CommandOptions& options);

/// Splits each `KEY=VALUE`. Throws, naming `flag`, on one with no `=`.
json::object key_values(const std::vector<std::string>& pairs, const std::string& flag);

/// Throws, naming `source`, unless the text is UTF-8.
std::string_view without_byte_order_mark(std::string_view text, const std::string& source);

}  // namespace berth::cli
