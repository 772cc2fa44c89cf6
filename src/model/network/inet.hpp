// Addresses as the kernel's sockets take them.
#pragma once

#include <netinet/in.h>

#include "model/network/address.hpp"

namespace berth {

inline sockaddr_in to_sockaddr(const SocketAddress& where) {
    return {.sin_family = AF_INET, .sin_port = htons(where.port), .sin_addr = {htonl(where.address.v4())}};
}

inline SocketAddress from_sockaddr(const sockaddr_in& where) {
    return {Address(ntohl(where.sin_addr.s_addr)), ntohs(where.sin_port)};
}

inline const sockaddr* generic(const sockaddr_in& where) { return reinterpret_cast<const sockaddr*>(&where); }
inline sockaddr* generic(sockaddr_in& where) { return reinterpret_cast<sockaddr*>(&where); }

}  // namespace berth
