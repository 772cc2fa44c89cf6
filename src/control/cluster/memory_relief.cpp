#include "control/cluster/memory_relief.hpp"

#include "control/execution/queue.hpp"
#include "store/queries/cluster_queries.hpp"

namespace berth::control {
namespace {

constexpr auto unused_time = 10s;

/// Few, since a suspend needs memory before it frees any, and the worker has to see what each has brought.
constexpr int suspends_at_once = 2;
constexpr std::size_t max_candidates = 64;

}  // namespace

void MemoryRelief::consider(const std::shared_ptr<cluster::WorkerNode>& node) {
    if (!node->status.dispensable.empty() && context_.phase.get() == Phase::ready &&
        relieving_.insert(node->row.id).second)
        context_.tasks.spawn("free memory on " + node->row.name, relieve(node));
}

void MemoryRelief::suspend_some(store::Sql& sql, const std::vector<Sandbox>& candidates) const {
    int under_way = 0;
    for (const Sandbox& seen : candidates) {
        std::optional<Sandbox> sandbox = store::find_sandbox(sql, seen.id);
        if (!sandbox || !sandbox->resident() || sandbox->vm != seen.vm) continue;
        const std::vector<Operation> queue = store::unfinished_operations(sql, seen.id);
        if (!queue.empty() && queue[0].input.for_memory) ++under_way;
        if (under_way >= suspends_at_once) return;
        const bool is_in_use = std::max(seen.activity.access, sandbox->activity.access) + unused_time > sql.now() ||
                               activity_.is_held(sql, seen.id);
        if (!queue.empty() || is_in_use || sandbox->retry_at > sql.now()) continue;
        // From now on, so that a request which comes meanwhile waits for it.
        sandbox->awaits_use = sandbox->state == State::running;
        store::put(sql, *sandbox);
        enqueue(sql, *sandbox, Action::suspend, {.automatic = true, .moving = true, .for_memory = true});
        ++under_way;
    }
}

Task<> MemoryRelief::relieve(std::shared_ptr<cluster::WorkerNode> node) {
    const ScopeExit done([&] { relieving_.erase(node->row.id); });
    while (context_.phase.get() == Phase::ready && node->linked() && !node->status.dispensable.empty()) {
        std::vector<VmId> idle = node->status.dispensable;
        idle.resize(std::min(idle.size(), max_candidates));
        std::vector<Sandbox> candidates;
        co_await context_.database.read([&, id = node->row.id](store::Sql& sql) {
            // A worker has a say only over its own sandboxes.
            const std::map<VmId, store::VmOwner> owners = store::vm_owners_on(sql, id);
            for (const VmId& vm : idle) {
                if (auto sandbox = owners.contains(vm) ? store::find_sandbox(sql, owners.at(vm).sandbox) : std::nullopt)
                    candidates.push_back(std::move(*sandbox));
            }
        });
        for (Sandbox& sandbox : candidates) activity_.bring_up_to_date(sandbox);
        co_await context_.database.write([&](store::Sql& sql) { suspend_some(sql, candidates); });
        co_await sleep_for(1500ms);
    }
}

}  // namespace berth::control
