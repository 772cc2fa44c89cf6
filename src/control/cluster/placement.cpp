#include "control/cluster/placement.hpp"

#include <random>

namespace berth::control {
namespace {

bool has_runtime(const cluster::RemoteNode& node, const Wishes& wishes) {
    return !wishes.runtime || names_runtime(*wishes.runtime, node.info->placement.runtime);
}

bool can_restore(const cluster::RemoteNode& node, const Wishes& wishes) {
    return !wishes.restores || std::ranges::any_of(node.info->runtimes, [&](const RuntimeInfo& here) {
        return !incompatibility(*wishes.restores, here);
    });
}

/// Free memory counts for up to 1. Data that need not travel is worth a third of that.
double score_of(const cluster::RemoteNode& node, const Wishes& wishes) {
    const auto share = [&](std::int64_t part) {
        return static_cast<double>(part) / static_cast<double>(std::max<std::int64_t>(node.status.memory_mib, 1));
    };
    const bool near = node.row.id == wishes.near;
    return share(node.free_mib() - node.status.spare_mib) + (near || node.cached.contains(wishes.reads) ? 1.0 / 3 : 0) +
           (has_runtime(node, wishes) ? 2 : 0) + (node.info->placement.accelerator == "kvm" ? 4 : 0) +
           (near && wishes.insists_on_near ? 8 : 0);
}

}  // namespace

bool is_suitable(const cluster::RemoteNode& node, const Wishes& wishes) {
    return node.ready() && node.row.takes_work() && can_restore(node, wishes) &&
           (!wishes.strict_runtime || wishes.restores || has_runtime(node, wishes)) &&
           (wishes.base_digest.empty() || wishes.base_digest == node.info->base.digest);
}

bool any_suits(const RemoteNodes& nodes, const Wishes& wishes) {
    return std::ranges::any_of(nodes, [&](const auto& entry) { return is_suitable(*entry.second, wishes); });
}

std::int64_t room_on(const cluster::RemoteNode& node, const Wishes& wishes) {
    if (!is_suitable(node, wishes) || node.status.lack) return 0;
    if (!wishes.shape) return 1;
    const std::int64_t free = node.free_mib() - (wishes.spare ? node.status.spare_mib : 0);
    return std::max<std::int64_t>(free, 0) / worker::memory_cost(*wishes.shape, node.info->placement);
}

std::shared_ptr<cluster::RemoteNode> best_node(const RemoteNodes& nodes, const Wishes& wishes) {
    // So that replicas which see the same do not all choose the same.
    static std::minstd_rand random(std::random_device{}());
    std::uniform_real_distribution<double> jitter(0, 0.001);
    std::shared_ptr<cluster::RemoteNode> best;
    double best_score = 0;
    for (const auto& [id, node] : nodes) {
        if (room_on(*node, wishes) == 0) continue;
        const double score = score_of(*node, wishes) + jitter(random);
        if (best && score <= best_score) continue;
        best = node;
        best_score = score;
    }
    return best;
}

Error no_room(const RemoteNodes& nodes, const Wishes& wishes) {
    if (!any_suits(nodes, {}))
        return {
            Code::capacity_unavailable, "no worker takes sandboxes: see `berth node ls`", {{"reason", "no_worker"}}};
    if (any_suits(nodes, wishes))
        return {Code::capacity_unavailable,
                "no worker has room for it: suspend or delete sandboxes, or add a worker",
                {{"reason", "memory_full"}}};
    if (wishes.restores)
        return {Code::failed_precondition,
                "no worker that takes sandboxes can restore memory saved by " + wishes.restores->name + " " +
                    wishes.restores->version + " (" + wishes.restores->accelerator + ") on that CPU",
                {{"reason", "snapshot_incompatible"}}};
    return {Code::failed_precondition, wishes.base_digest.empty()
                                           ? "no node has the runtime " + quote(wishes.runtime.value_or(""))
                                           : "no node has the template " + wishes.base_digest};
}

}  // namespace berth::control
