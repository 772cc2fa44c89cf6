// The certificate of the API's listener.
#pragma once

#include "http/tls.hpp"
#include "server/config.hpp"

namespace berth::server {

/// Makes a certificate if the operator gives none, and the last one no longer fits.
std::optional<http::Tls> listener_tls(const Config& config);

}  // namespace berth::server
