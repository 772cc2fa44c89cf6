// The server and the key that `berth login` has saved for this user.
#pragma once

#include "cli/client/api_client.hpp"

namespace berth::cli {

std::optional<Endpoint> saved_login();
Path save_login(const Endpoint& endpoint);

/// False if there was none.
bool forget_login();

}  // namespace berth::cli
