// nftables, through its library.
#pragma once

#include <string>

namespace berth::network {

/// Runs commands as one transaction, in the calling thread's namespace, and returns their output. It blocks, and throws
/// with nftables' message.
std::string run_nftables(const std::string& commands);

}  // namespace berth::network
