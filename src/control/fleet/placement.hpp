// Which worker should have a VM.
#pragma once

#include "cluster/client/worker_node.hpp"

namespace berth::control {

/// What a choice of worker has to meet, and what it should prefer.
struct PlacementConstraints {
    std::optional<Shape> shape;           ///< Without one, no VM starts.
    std::optional<RuntimeInfo> restores;  ///< The machine that saved the memory to start from.
    std::optional<std::string> runtime;
    bool strict_runtime = false;
    std::string base_digest;
    std::string near;              ///< A node that has had the data.
    bool insists_on_near = false;  ///< For as long as that node has room.
    SnapshotId reads;
    bool spare = false;
    std::string replaces_vm_on;  ///< This node can take it even when full, since a VM that is no smaller will go.
};

using WorkerNodes = std::map<std::string, std::shared_ptr<cluster::WorkerNode>>;

/// Whether the node takes work, and is of the kind that is needed, however full it is.
bool is_suitable(const cluster::WorkerNode& node, const PlacementConstraints& constraints);

bool any_suits(const WorkerNodes& nodes, const PlacementConstraints& constraints);

/// How many such VMs the node has room for.
std::int64_t room_on(const cluster::WorkerNode& node, const PlacementConstraints& constraints);

/// Likewise, for a request that can wait until a node that is still starting is ready.
std::int64_t room_soon_on(const cluster::WorkerNode& node, const PlacementConstraints& constraints);

/// Likewise, once all of its VMs have gone.
std::int64_t room_when_empty_on(const cluster::WorkerNode& node, const PlacementConstraints& constraints);

/// Null if none has room. `jitter` keeps replicas that see the same from all choosing the same.
std::shared_ptr<cluster::WorkerNode> best_node(const WorkerNodes& nodes, const PlacementConstraints& constraints,
                                               double jitter);

/// Says why the nodes have no room for `count` such VMs.
Error no_room(const WorkerNodes& nodes, const PlacementConstraints& constraints, std::int64_t count = 1);

}  // namespace berth::control
