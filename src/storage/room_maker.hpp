// How a long write has the pool grow ahead of it. The pool's own growth is too slow for a fast disk.
#pragma once

#include <cstdint>
#include <functional>

namespace berth::storage {

/// It is told how many bytes are about to be written. It may block, or throw.
using RoomMaker = std::function<void(std::int64_t)>;

}  // namespace berth::storage
