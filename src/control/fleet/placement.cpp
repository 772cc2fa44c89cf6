#include "control/fleet/placement.hpp"

#include <cmath>

#include "vmm/registry/registry.hpp"

namespace berth::control {
namespace {

using cluster::WorkerNode;

bool has_runtime(const WorkerNode& node, const PlacementConstraints& constraints) {
    return !constraints.runtime || vmm::names_runtime(*constraints.runtime, node.info->placement.runtime);
}

bool can_restore(const WorkerNode& node, const PlacementConstraints& constraints) {
    return !constraints.restores || std::ranges::any_of(node.info->runtimes, [&](const RuntimeInfo& here) {
        return !incompatibility(*constraints.restores, here);
    });
}

bool is_starting(const WorkerNode& node) { return node.linked() && !node.info && node.row.takes_work(); }

std::int64_t cost_on(const WorkerNode& node, const PlacementConstraints& constraints) {
    return worker::memory_cost(constraints.shape.value_or(Shape()), node.info ? node.info->placement : Placement());
}

std::int64_t free_for(const WorkerNode& node, const PlacementConstraints& constraints) {
    return std::max<std::int64_t>(node.free_mib() - (constraints.spare ? node.status.spare_mib : 0), 0);
}

/// Free memory counts for up to 1. Data that need not travel is worth a third of that.
double score_of(const WorkerNode& node, const PlacementConstraints& constraints) {
    const auto share = [&](std::int64_t part) {
        return static_cast<double>(part) / static_cast<double>(std::max<std::int64_t>(node.status.memory_mib, 1));
    };
    const bool near = node.row.id == constraints.near;
    return share(node.free_mib() - node.status.spare_mib) +
           (near || node.cached.contains(constraints.reads) ? 1.0 / 3 : 0) + (has_runtime(node, constraints) ? 2 : 0) +
           (node.info->placement.accelerator == "kvm" ? 4 : 0) + (near && constraints.insists_on_near ? 8 : 0) -
           (node.status.lack ? 16 : 0) - (constraints.reads.empty() || node.info->has_packs ? 0 : 8);
}

Error no_memory(const WorkerNodes& nodes, const PlacementConstraints& constraints, std::int64_t count) {
    std::int64_t free = 0;
    std::int64_t cost = 0;
    std::optional<Failure> lack;
    for (const auto& [id, node] : nodes) {
        if (!is_suitable(*node, constraints) && !is_starting(*node)) continue;
        cost = cost_on(*node, constraints);
        if (node->status.lack && free_for(*node, constraints) >= cost) lack = node->status.lack;
        free += free_for(*node, constraints);
    }
    if (lack)
        return {Code::capacity_unavailable, printable(lack->message, 500),
                lack->reason == Reason::disk_full ? Reason::disk_full : Reason::memory_full};
    const std::string amounts =
        std::to_string(free) + " MiB of memory left for VMs, and this needs " + std::to_string(count * cost);
    return {Code::capacity_unavailable,
            nodes.size() == 1
                ? "the host has " + amounts + ": suspend or delete sandboxes, or raise --memory-overcommit"
                : "no worker has room for it: together they have " + amounts +
                      ": suspend or delete sandboxes, or add a worker",
            Reason::memory_full};
}

Error cannot_restore(const WorkerNodes& nodes, const RuntimeInfo& saved) {
    std::string why = "it was saved by " + saved.name + " " + saved.version;
    for (const auto& [id, node] : nodes) {
        if (!is_suitable(*node, {}) || node->info->runtimes.empty()) continue;
        why = incompatibility(saved, best_for(saved, node->info->runtimes)).value_or(why);
    }
    return {Code::failed_precondition,
            "the saved memory cannot be restored on any worker that takes sandboxes: " + printable(why, 1000),
            Reason::snapshot_incompatible};
}

}  // namespace

bool is_suitable(const WorkerNode& node, const PlacementConstraints& constraints) {
    return node.ready() && node.row.takes_work() && can_restore(node, constraints) &&
           (!constraints.strict_runtime || constraints.restores || has_runtime(node, constraints)) &&
           (constraints.base_digest.empty() || constraints.base_digest == node.info->base.digest);
}

bool any_suits(const WorkerNodes& nodes, const PlacementConstraints& constraints) {
    return std::ranges::any_of(nodes, [&](const auto& entry) { return is_suitable(*entry.second, constraints); });
}

std::int64_t room_on(const WorkerNode& node, const PlacementConstraints& constraints) {
    if (!is_suitable(node, constraints)) return 0;
    // Work without a VM may be the very thing that makes room.
    if (!constraints.shape) return 1;
    return node.status.lack ? 0 : free_for(node, constraints) / cost_on(node, constraints);
}

std::int64_t room_soon_on(const WorkerNode& node, const PlacementConstraints& constraints) {
    if (!is_starting(node)) return room_on(node, constraints);
    if (node.status.lack || (constraints.strict_runtime && constraints.runtime)) return 0;
    return free_for(node, constraints) / cost_on(node, constraints);
}

std::int64_t room_when_empty_on(const WorkerNode& node, const PlacementConstraints& constraints) {
    return is_suitable(node, constraints) ? node.status.memory_mib / cost_on(node, constraints) : 0;
}

std::shared_ptr<WorkerNode> best_node(const WorkerNodes& nodes, const PlacementConstraints& constraints,
                                      double jitter) {
    std::shared_ptr<WorkerNode> best;
    double best_score = 0;
    for (const auto& [id, node] : nodes) {
        if (room_on(*node, constraints) == 0) continue;
        // Steps of the golden ratio spread evenly over any number of nodes.
        jitter = std::fmod(jitter + 0.618034, 1);
        const double score = score_of(*node, constraints) + (jitter / 1000);
        if (best && score <= best_score) continue;
        best = node;
        best_score = score;
    }
    return best;
}

Error no_room(const WorkerNodes& nodes, const PlacementConstraints& constraints, std::int64_t count) {
    const bool any_starts = std::ranges::any_of(nodes, [](const auto& entry) { return is_starting(*entry.second); });
    if (any_suits(nodes, constraints)) return no_memory(nodes, constraints, count);
    if (any_starts && constraints.strict_runtime && constraints.runtime)
        return {Code::service_unavailable, "the server is starting"};
    if (any_starts) return no_memory(nodes, constraints, count);
    if (!any_suits(nodes, {}))
        return {Code::capacity_unavailable, "no worker takes sandboxes: see `berth node ls`", Reason::no_worker};
    if (constraints.restores) return cannot_restore(nodes, *constraints.restores);
    return {Code::failed_precondition, constraints.base_digest.empty()
                                           ? "no node has the runtime " + quote(constraints.runtime.value_or(""))
                                           : "no node has the template " + constraints.base_digest};
}

}  // namespace berth::control
