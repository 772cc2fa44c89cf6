// `berth mcp`.
#pragma once

#include "cli/commands/shared_options.hpp"

namespace berth::cli {

class McpOptions {
public:
    McpOptions(SharedOptions& shared, const Invocation& call, SandboxOptions& sandbox)
        : shared_(shared), call_(call), sandbox_(sandbox) {}

    void add_to(CLI::App& app);

private:
    int serve() const;

    SharedOptions& shared_;
    const Invocation& call_;
    SandboxOptions& sandbox_;
    std::int64_t max_sandboxes_ = 8;
    std::int64_t max_snapshots_ = 16;
    bool desktop_ = false;
    bool keep_ = false;
};

}  // namespace berth::cli
