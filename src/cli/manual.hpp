// The reference pages and the shell completions, which are made from the command line's own definition.
#pragma once

#include "cli/commands/shared_options.hpp"

namespace berth::cli {

constexpr const char* settings_group = "Settings (also BERTH_* variables and keys of berth.toml)";

/// Adds `manual` and `completion`.
void add_manual_commands(SharedOptions& shared, CLI::App& app);

/// For `berth __complete WORD...`: prints what the last word could become.
int print_completions(const CLI::App& app, const std::vector<std::string>& words);

}  // namespace berth::cli
