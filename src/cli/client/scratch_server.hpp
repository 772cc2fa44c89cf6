// A second server, with the installation's programs and limits, for one command's own use. It lives in a folder of the
// data directory that has the command's name, and whatever a run leaves there is removed by the next.
#pragma once

#include "base/process/subprocess.hpp"
#include "cli/client/api_client.hpp"

namespace berth::cli {

class ScratchServer {
public:
    /// From here on, the signals that would end this process wait for `check_interruption`.
    ScratchServer(server::Config config, const std::string& command);
    ScratchServer(const ScratchServer&) = delete;
    ScratchServer& operator=(const ScratchServer&) = delete;
    ~ScratchServer();

    /// Ends the last one, whose VMs run on. Returns once the new one is ready.
    void start(server::Settings settings);

    const Path& data_dir() const { return data_dir_; }
    pid_t pid() const { return server_ ? server_->pid() : 0; }
    ApiClient& api() { return *api_; }

    /// Throws once the user has asked to stop.
    static void check_interruption();

private:
    void clear();

    server::Config config_;
    Path data_dir_;
    Fd lock_;
    std::optional<Subprocess> server_;
    std::unique_ptr<ApiClient> api_;
};

}  // namespace berth::cli
