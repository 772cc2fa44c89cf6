// Turns a server's network settings into what its worker needs. Only `serve` and `doctor` read these files and names.
#pragma once

#include "network/options.hpp"
#include "server/config.hpp"

namespace berth::server {

/// Throws `invalid_request`, naming the setting.
network::Options network_options(const Config& config, std::uint16_t api_port);

}  // namespace berth::server
