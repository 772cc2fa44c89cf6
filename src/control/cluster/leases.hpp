// What a worker's lease means for its sandboxes. Each of these runs within a transaction.
#pragma once

#include "cluster/messages.hpp"
#include "store/queries/cluster_queries.hpp"

namespace berth::control {

/// Throws `unauthorized` for a node that has been terminated.
Node known_node(store::Sql& sql, const std::string& id);

/// A request with holdings gets a new fencing token, under which the sandboxes that nobody has replaced are as they
/// were. A VM whose policy does not fit in `policy_bytes` stays cut off until an inspection gives it one.
cluster::RenewReply renew_lease(store::Sql& sql, Node& node, const cluster::RenewRequest& request,
                                std::size_t policy_bytes);

/// Voids its fencing token, and marks its sandboxes as failed.
void forfeit_lease(store::Sql& sql, Node& node);

/// Queues the next few moves.
void drain_further(store::Sql& sql, const Node& node);

}  // namespace berth::control
