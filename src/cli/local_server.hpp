// Finds the server of a data directory, or starts one in the background.
#pragma once

#include "cli/config.hpp"
#include "cli/data_dir.hpp"

namespace berth::cli {

/// Returns once it is ready, and shows its progress until then. Interrupting the wait leaves the server at work.
ServerRecord ensure_local_server(const Config& config);

}  // namespace berth::cli
