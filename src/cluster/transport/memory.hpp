// A connection within one event loop, between a single server's replica and its own worker. It has no limits, since
// both ends are one program, and it hands a stream to a guest over as it is.
#pragma once

#include "cluster/connection.hpp"

namespace berth::cluster {

struct ConnectionEnds {
    std::shared_ptr<Connection> worker;
    std::shared_ptr<Connection> replica;
};

/// The replica's end knows its peer as `node`.
ConnectionEnds connect_in_memory(std::string node);

}  // namespace berth::cluster
