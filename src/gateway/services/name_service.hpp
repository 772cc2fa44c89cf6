// Answers a guest's DNS queries, whichever server it meant to ask.
#pragma once

#include "gateway/core/gateway.hpp"

namespace berth::gateway {

constexpr std::uint16_t dns_port = 53;

/// The reply, if the query deserves one. Only an A query for an allowed name leads to anything being sent.
Task<std::optional<std::string>> answer_query(Gateway& gateway, std::string message);

}  // namespace berth::gateway
