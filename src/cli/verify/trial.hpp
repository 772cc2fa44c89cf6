// A second server that can reach only mock hosts.
#pragma once

#include "cli/client/scratch_server.hpp"
#include "cli/verify/mock_hosts.hpp"

namespace berth::cli::verification {

class Trial {
public:
    /// Returns once the server is ready. From then on the calling thread is in its network namespace.
    explicit Trial(const server::Config& config);

    const Path& data_dir() const { return server_.data_dir(); }
    const MockHosts& hosts() const { return hosts_; }
    ApiClient& api() { return server_.api(); }

    /// Returns the sandbox's path.
    std::string create(const json::object& body);

    /// Runs a script as root, and returns its output, whatever its exit code.
    std::string run(const std::string& sandbox, const std::string& script);

private:
    ScratchServer server_;
    MockHosts hosts_;
};

}  // namespace berth::cli::verification
