// What a worker's lease means for its sandboxes. Each of these runs within a transaction, and adds the sandboxes that
// it has changed to `changed`.
#pragma once

#include "cluster/messages.hpp"
#include "store/cluster_queries.hpp"

namespace berth::control {

/// Throws `unauthorized` for one that has been terminated.
Node known_node(store::Sql& sql, const std::string& id);

/// A request with holdings begins an epoch, in which the sandboxes that nobody has replaced are as they were.
cluster::RenewReply renew_lease(store::Sql& sql, Node& node, const cluster::RenewRequest& request,
                                std::vector<Sandbox>& changed);

/// Ends its epoch, and marks its sandboxes as failed.
void forfeit_lease(store::Sql& sql, Node& node, std::vector<Sandbox>& changed);

/// Queues the next few moves.
void drain_further(store::Sql& sql, const Node& node, std::vector<Sandbox>& changed);

}  // namespace berth::control
