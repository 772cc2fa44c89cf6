// Errors with the status and the body that make E2B's SDKs raise the proper exception.
#pragma once

#include "api/core/fields.hpp"
#include "api/core/route.hpp"
#include "http/message.hpp"

namespace berth::api::e2b {

/// Sets the status and the body.
http::Response with_error(http::Response response, const Error& error, Surface surface);

/// As the management API has it, and as the Connect protocol has it.
json::object api_error(const Error& error);
json::object rpc_error(const Error& error);

/// For traffic to a sandbox that does not exist, or does not run. The SDKs look for these words.
Error sandbox_gone(const std::string& id, bool paused = false);

/// Throws if the option is given.
void refuse_option(const Field& field, const std::string& why);

}  // namespace berth::api::e2b
