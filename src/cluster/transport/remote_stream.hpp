// A replica's end of a stream to a guest on another host.
#pragma once

#include "channel/stream.hpp"
#include "cluster/transport/wire.hpp"

namespace berth::cluster {

/// It asks for one batch at a time, and only when its reader has had the last, so the guest's credit still holds.
std::unique_ptr<channel::Stream> remote_stream(TaskGroup& tasks, std::shared_ptr<Wire> wire, std::int64_t number);

}  // namespace berth::cluster
