// A guest's UDP: DNS is answered, what an address rule allows is relayed, and the rest is refused at once.
#pragma once

#include "gateway/core/gateway.hpp"

namespace berth::gateway {

/// `socket` gets every datagram of the guest. Replies leave through `raw`, since they come from any address and port.
Task<> serve_udp(Gateway& gateway, Fd socket, Fd raw);

}  // namespace berth::gateway
