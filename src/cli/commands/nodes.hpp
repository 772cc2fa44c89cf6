// `berth node`.
#pragma once

#include "cli/commands/shared_options.hpp"

namespace berth::cli {

class NodeOptions {
public:
    NodeOptions(SharedOptions& shared, const Invocation& call) : shared_(shared), call_(call) {}

    void add_to(CLI::App& app);

private:
    int list() const;
    int steer(const std::string& verb) const;

    SharedOptions& shared_;
    const Invocation& call_;
    std::vector<std::string> names_;
    bool force_ = false;
    bool detach_ = false;
};

}  // namespace berth::cli
