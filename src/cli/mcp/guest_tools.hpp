// The tools that act inside a sandbox, whose path they are given. What they return is UTF-8, and fits a model's
// context.
#pragma once

#include <stop_token>

#include "api/core/fields.hpp"
#include "cli/client/api_client.hpp"

namespace berth::cli {

using TakeOutput = std::function<void(const std::string& stream, std::string_view bytes)>;

/// Runs the command of a request's body, and returns its `exit_code` and `status`. `stop` kills it.
json::object follow_command(ApiClient& client, const std::string& sandbox, json::object command, std::int64_t seconds,
                            const TakeOutput& take_output, const std::stop_token& stop);

json::object run_shell_command(ApiClient& client, const std::string& sandbox, const api::Field& arguments,
                               const std::stop_token& stop);
json::object read_guest_file(ApiClient& client, const std::string& sandbox, const api::Field& arguments);
json::object write_guest_file(ApiClient& client, const std::string& sandbox, const api::Field& arguments);

}  // namespace berth::cli
