// Finds the server of a data directory, or starts one in the background.
#pragma once

#include "base/process/subprocess.hpp"
#include "server/config.hpp"
#include "server/data_dir.hpp"

namespace berth::cli {

/// Returns once it is ready, and shows its progress until then. Interrupting the wait leaves the server at work.
server::ServerRecord ensure_local_server(const server::Config& config);

std::vector<std::string> serve_command(const server::Settings& flags);

/// Shows the server's progress until it is ready. While none runs, `started` gives the process that is to be it.
server::ServerRecord await_server(const server::DataDir& data, const std::function<const Subprocess&()>& started);

}  // namespace berth::cli
