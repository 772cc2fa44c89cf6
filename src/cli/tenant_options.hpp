// The command line's part for organizations, keys and logins.
#pragma once

#include "cli/commands/shared_options.hpp"
#include "cli/commands/tenants.hpp"

namespace berth::cli {

class TenantOptions {
public:
    TenantOptions(SharedOptions& shared, const Invocation& call) : shared_(shared), call_(call) {}

    void add_to(CLI::App& app);

private:
    void add_org_commands(CLI::App& app);
    void add_key_commands(CLI::App& app);

    SharedOptions& shared_;
    const Invocation& call_;
    OrgOptions org_;
    KeyOptions key_;
    std::vector<std::string> names_;
    std::optional<std::string> url_;
    std::optional<std::string> file_;
};

}  // namespace berth::cli
