// `berth serve`.
#pragma once

#include "server/config.hpp"

namespace berth::server {

/// With `any_port`, a default address that is taken gives way to a free port.
int serve(const Config& config, bool any_port);

}  // namespace berth::server
