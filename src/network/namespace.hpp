// A sandbox's network namespace. It holds a tap and has no way out: every address is local to it, and all TCP and UDP
// ends at two sockets. It has no name, so it goes away with the last process or descriptor that uses it.
#pragma once

#include <cstdint>

#include "base/fs/fd.hpp"

namespace berth::network {

/// What a gateway needs from inside the namespace.
struct Listeners {
    Fd tcp;
    Fd udp;
    Fd raw;

    /// It blocks.
    static Listeners open(const Fd& space);
};

struct Namespace {
    Fd handle;
    Fd tap;
    Listeners listeners;

    /// A rate of 0 is no limit. It blocks.
    static Namespace create(std::int64_t bytes_per_second);
};

}  // namespace berth::network
