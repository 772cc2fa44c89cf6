// The only place where the gateway opens a TCP connection for a guest.
#pragma once

#include "gateway/core/gateway.hpp"

namespace berth::gateway {

/// Connects to where `decision` lets `flow` go, through the operator's proxy if there is one. The address that was
/// checked is the one that is dialled, and the stream is aborted when the policy no longer allows it. Throws a Refusal.
Task<std::unique_ptr<Stream>> dial(Gateway& gateway, Flow flow, Decision decision);

}  // namespace berth::gateway
