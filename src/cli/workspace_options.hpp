// The command line's part for files, terminals, ports, volumes and templates.
#pragma once

#include "cli/commands/shared_options.hpp"

namespace berth::cli {

class WorkspaceOptions {
public:
    WorkspaceOptions(SharedOptions& shared, const Invocation& call, SandboxOptions& sandbox, CommandOptions& command)
        : shared_(shared), call_(call), sandbox_(sandbox), command_(command) {}

    void add_to(CLI::App& app);

private:
    void add_port_commands(CLI::App& app);
    void add_volume_commands(CLI::App& app);
    void add_template_commands(CLI::App& app);
    void add_build_options(CLI::App& build);

    SharedOptions& shared_;
    const Invocation& call_;
    SandboxOptions& sandbox_;
    CommandOptions& command_;
    CopyOptions copy_;
    BuildOptions build_;
    BuildLogOptions build_log_;
    std::string first_;
    std::string second_;
    std::vector<std::string> names_;
    std::optional<std::string> optional_;
    std::optional<std::string> session_;
    int port_ = 0;
    bool switch_ = false;
};

}  // namespace berth::cli
