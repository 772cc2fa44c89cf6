// A guest's TCP connections: finds out what each carries, and then refuses it, relays it or serves its requests.
#pragma once

#include "gateway/core/gateway.hpp"

namespace berth::gateway {

/// The kernel gives `listener` every connection of the guest, with the address that it was meant for as its own.
Task<> serve_tcp(Gateway& gateway, Fd listener);

}  // namespace berth::gateway
