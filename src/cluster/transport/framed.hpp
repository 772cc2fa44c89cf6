// A connection between two hosts. A stream to a guest becomes a series of calls, each for one batch.
#pragma once

#include "cluster/connection.hpp"
#include "cluster/transport/byte_stream.hpp"

namespace berth::cluster {

std::shared_ptr<Connection> framed_connection(std::unique_ptr<ByteStream> bytes);

}  // namespace berth::cluster
