// `berth env`: what a shell has to export for other clients.
#include <iostream>

#include "cli/client/api_client.hpp"
#include "cli/commands/commands.hpp"
#include "model/command.hpp"

namespace berth::cli {

int print_e2b_environment(const Invocation& call) {
    const Endpoint endpoint = Endpoint::of(call.config);
    const json::value settings = ApiClient(endpoint).call("GET", "/e2b/settings");
    Environment variables{{"E2B_API_KEY", endpoint.key}, {"E2B_DOMAIN", from_json<std::string>(settings.at("domain"))}};
    for (const char* name : {"E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"}) variables[name] = endpoint.url;
    if (call.json) {
        std::cout << encode(variables) << '\n';
        return 0;
    }
    for (const auto& [name, value] : variables)
        std::cout << "export " << name << "='" << join(split(value, '\''), R"('\'')") << "'\n";
    std::cout << "unset E2B_DEBUG\n";
    return 0;
}

}  // namespace berth::cli
