// Which worker should have a VM.
#pragma once

#include "cluster/remote_node.hpp"
#include "control/fleet.hpp"

namespace berth::control {

using RemoteNodes = std::map<std::string, std::shared_ptr<cluster::RemoteNode>>;

/// Whether it takes work, and is of the kind that is wished for, however full it is.
bool is_suitable(const cluster::RemoteNode& node, const Wishes& wishes);

bool any_suits(const RemoteNodes& nodes, const Wishes& wishes);

/// How many such VMs it has room for.
std::int64_t room_on(const cluster::RemoteNode& node, const Wishes& wishes);

/// Null if none has room.
std::shared_ptr<cluster::RemoteNode> best_node(const RemoteNodes& nodes, const Wishes& wishes);

/// Says why none has.
Error no_room(const RemoteNodes& nodes, const Wishes& wishes);

}  // namespace berth::control
