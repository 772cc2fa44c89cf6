// Finds the server of a data directory, or starts one in the background.
#pragma once

#include "base/subprocess.hpp"
#include "cli/config.hpp"
#include "cli/data_dir.hpp"

namespace berth::cli {

/// Returns once it is ready, and shows its progress until then. Interrupting the wait leaves the server at work.
ServerRecord ensure_local_server(const Config& config);

std::vector<std::string> serve_command(const Settings& flags);

/// Shows the server's progress until it is ready. While none runs, `started` gives the process that is to be it.
ServerRecord await_server(const DataDir& data, const std::function<const Subprocess&()>& started);

}  // namespace berth::cli
