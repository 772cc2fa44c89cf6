// Brings a worker's VMs and the store into agreement, after whatever a crash or a lost message has left undone.
#pragma once

#include "cluster/remote_node.hpp"
#include "control/fleet.hpp"

namespace berth::control {

/// Reports the VMs that have died, gives a network to those that lack theirs, and removes those that nothing names.
Task<> inspect(FleetServices services, std::shared_ptr<cluster::RemoteNode> node);

}  // namespace berth::control
