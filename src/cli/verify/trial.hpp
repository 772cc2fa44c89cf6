// A second server, with the installation's programs and limits, that can reach only mock hosts. It lives in
// `DATA_DIR/verify`, and whatever a run leaves there is removed by the next.
#pragma once

#include "base/subprocess.hpp"
#include "cli/api_client.hpp"
#include "cli/verify/mock_hosts.hpp"

namespace berth::cli::verification {

class Trial {
public:
    /// Returns once the server is ready. From then on the calling thread is in its network namespace.
    explicit Trial(const Config& config);
    Trial(const Trial&) = delete;
    Trial& operator=(const Trial&) = delete;
    ~Trial();

    const Path& data_dir() const { return data_dir_; }
    const MockHosts& hosts() const { return hosts_; }
    ApiClient& api() { return *api_; }

    /// Returns the sandbox's path.
    std::string create(const json::object& body);

    /// Runs a script as root, and returns its output, whatever its exit code.
    std::string run(const std::string& sandbox, const std::string& script);

    /// Throws once the user has asked to stop.
    static void check_interruption();

private:
    void start(const Config& config);
    void clear();

    Path data_dir_;
    Fd lock_;
    MockHosts hosts_;
    std::optional<Subprocess> server_;
    std::unique_ptr<ApiClient> api_;
};

}  // namespace berth::cli::verification
