// Command-line options as the API's JSON.
#pragma once

#include "cli/commands.hpp"

namespace berth::cli {

json::object sandbox_body(const SandboxOptions& options);
json::object command_body(const CommandOptions& options);

/// Splits each `KEY=VALUE`. Throws, naming `flag`, on one with no `=`.
json::object key_values(const std::vector<std::string>& pairs, const std::string& flag);

}  // namespace berth::cli
