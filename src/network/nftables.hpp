// nftables, through its library.
#pragma once

#include <string>

namespace berth::network {

/// Runs commands as one transaction, in the calling thread's namespace. It blocks, and throws with nftables' message.
void run_nftables(const std::string& commands);

}  // namespace berth::network
