// The guest's side of its one link.
#pragma once

#include <linux/inet_diag.h>

#include <cstdint>
#include <vector>

#include "base/fs/fd.hpp"

namespace berth::guest {

void raise_network();

/// The TCP connections to the outside that a snapshot has caught. Their other ends exist only for the VM that it was
/// taken of, so in any other they would wait for ever. Both calls are best effort.
class OutsideConnections {
public:
    OutsideConnections();

    void note();

    /// Makes those that were noted fail with ECONNABORTED.
    void abort();

private:
    void note(std::uint8_t family);
    bool request(std::uint16_t type, std::uint16_t flags, const inet_diag_req_v2& body) const;

    Fd socket_;
    std::vector<inet_diag_req_v2> noted_;
};

}  // namespace berth::guest
