// E2B's network options, to and from a policy.
#pragma once

#include "api/fields.hpp"
#include "model/sandbox.hpp"

namespace berth::api::e2b {

/// The internet is open, as on E2B, unless the operator has given the template a policy.
NetworkPolicy usual_policy(const std::optional<NetworkPolicy>& of_template);

/// The request adds to `usual`. To deny everything also drops what that allows.
NetworkPolicy read_policy(const Field& network, const Field& internet_access, NetworkPolicy usual);
Ingress read_ingress(const Field& network);

json::object network_json(const SandboxSpec& spec, bool with_literals);

}  // namespace berth::api::e2b
