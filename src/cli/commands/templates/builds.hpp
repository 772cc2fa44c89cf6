// Reading a build's log.
#pragma once

#include "cli/client/api_client.hpp"

namespace berth::cli {

/// Passes the log on to its end, across restarts of the server, and returns the build.
json::value follow_build(ApiClient& client, const std::string& path,
                         const std::function<void(const json::value&)>& on_line);

std::string text_of_line(const json::value& line);

}  // namespace berth::cli
