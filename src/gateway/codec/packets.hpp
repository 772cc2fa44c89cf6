// The IP packets that the gateway sends a guest in the name of other hosts. The kernel fills in IP's own checksum.
#pragma once

#include <vector>

#include "model/network/address.hpp"

namespace berth::gateway {

/// One datagram, in as many fragments as it takes. `id` is not 0.
std::vector<std::string> udp_packets(const SocketAddress& from, const SocketAddress& to, std::string_view payload,
                                     std::uint16_t id);

/// The ICMP error that makes the guest's socket fail at once.
std::string port_unreachable(const SocketAddress& destination, const SocketAddress& guest);

}  // namespace berth::gateway
