// What the parts of the command line share.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/commands/commands.hpp"

namespace berth::cli {

constexpr const char* sandbox_help = "A sandbox's id, its name, or the start or end of its id";

inline CLI::Option* repeatable(CLI::Option* option, const char* placeholder) {
    return option->allow_extra_args(false)->type_name(placeholder);
}

/// How a part adds its commands, and the options that several commands take.
class SharedOptions {
public:
    virtual ~SharedOptions() = default;
    virtual CLI::App& add_command(CLI::App& parent, const std::string& name, const std::string& help,
                                  std::function<int()> action) = 0;
    virtual void add_resources(CLI::App& command) = 0;
    virtual void add_network_options(CLI::App& command) = 0;
    virtual void add_sandbox_options(CLI::App& command) = 0;
    virtual void add_process_options(CLI::App& command) = 0;
};

}  // namespace berth::cli
