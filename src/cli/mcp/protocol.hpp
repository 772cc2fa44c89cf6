// The Model Context Protocol on standard input and output: JSON-RPC, one message to a line.
#pragma once

#include "cli/mcp/workbench.hpp"

namespace berth::cli {

/// Returns once the input has ended or a signal has come, and the calls under way have ended. Call it before any thread
/// starts.
void serve_mcp(Workbench& workbench);

}  // namespace berth::cli
