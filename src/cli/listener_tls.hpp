// The certificate of the API's listener.
#pragma once

#include "cli/config.hpp"
#include "http/tls.hpp"

namespace berth::cli {

/// Makes a certificate if the operator gives none, and the last one no longer fits.
std::optional<http::Tls> listener_tls(const Config& config);

}  // namespace berth::cli
