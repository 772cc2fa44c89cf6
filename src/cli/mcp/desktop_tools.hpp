// The tools that see and drive the screen of a sandbox from the template `desktop`. The model's words reach the guest
// as arguments, and never as a line for a shell.
#pragma once

#include <stop_token>

#include "api/core/fields.hpp"
#include "cli/client/api_client.hpp"

namespace berth::cli {

/// The member of a screenshot's result that has the image, in base64.
constexpr std::string_view png_member = "png_base64";

json::object use_desktop(ApiClient& client, const std::string& sandbox, const std::string& tool,
                         const api::Field& arguments, const std::stop_token& stop);

}  // namespace berth::cli
