// The queries for a cluster's workers and replicas, and for what the replicas claim.
#pragma once

#include "store/queries/sandbox_queries.hpp"

namespace berth::store {

/// Raises its revision.
void put(Sql& sql, Node& node);
void erase_node(Sql& sql, const std::string& id);
std::optional<Node> find_node(Sql& sql, const std::string& id);
std::vector<Node> all_nodes(Sql& sql);
std::size_t count_nodes(Sql& sql);

/// A sandbox whose disk is on a node.
struct VmOwner {
    SandboxId sandbox;
    std::optional<std::int64_t> generation;  ///< Only if it is resident.
};
std::map<VmId, VmOwner> vm_owners_on(Sql& sql, const std::string& node);
std::vector<Sandbox> sandboxes_on(Sql& sql, const std::string& node);
std::map<std::string, std::int64_t> sandboxes_by_node(Sql& sql);
bool has_sandboxes_on(Sql& sql, const std::string& node);

/// Gives it its number.
void add_replica(Sql& sql, Replica& replica);
void update_replica(Sql& sql, const Replica& replica);
bool is_member(Sql& sql, std::int64_t replica);
std::vector<Replica> all_replicas(Sql& sql);
std::int64_t newest_replica(Sql& sql);

/// With all its claims.
void retire_replica(Sql& sql, std::int64_t replica);

/// Ends the membership of every replica. One may go on acting outside the database until its lease runs out, so its
/// claims pass to a row that nobody renews, and are freed when that row expires.
void evict_replicas(Sql& sql);

/// False if another replica has it.
bool take_claim(Sql& sql, const std::string& name, std::int64_t replica);
void share_claim(Sql& sql, const std::string& name, std::int64_t replica);
void drop_claim(Sql& sql, const std::string& name, std::int64_t replica);
bool is_claimed(Sql& sql, const std::string& name);

/// What follows `prefix` in the names that have it.
std::vector<std::string> claims_below(Sql& sql, const std::string& prefix);

}  // namespace berth::store
