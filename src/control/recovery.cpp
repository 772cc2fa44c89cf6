#include "control/recovery.hpp"

#include <set>

#include "base/log.hpp"
#include "control/grants.hpp"

namespace berth::control {
namespace {

Task<> adopt(Context& context, Fleet& fleet, Sandbox sandbox) {
    fleet.enlist(sandbox.vm, sandbox.id, fleet.reserve_anyway(sandbox.shape, sandbox.placement));
    if (co_await context.worker.adopt(sandbox.vm, sandbox.state == State::paused)) {
        Grant grant = co_await context.database.read([&](store::Sql& sql) { return grant_of(sql, sandbox); });
        co_return co_await context.worker.govern(sandbox.vm, std::move(grant));
    }
    co_await fleet.stop(sandbox.vm);
    log::warn(sandbox.id.str() + " lost its VM while the server was away, and is stopped");
    co_await context.database.write([&](store::Sql& sql) {
        Sandbox current = store::get_sandbox(sql, {sandbox.org}, sandbox.id);
        current.lose_memory(State::stopped, "its VM ended while the server was away, as in a host reboot");
        store::put(sql, current);
    });
}

/// An orphan that cannot be removed must not keep the server from starting.
Task<> logged(Task<> removal) {
    if (const std::optional<Error> error = co_await attempt(std::move(removal))) log::error(error->what());
}

}  // namespace

Task<> recover(Context& context, Fleet& fleet) {
    const worker::Inventory inventory = co_await context.worker.inventory();
    std::set<VmId> vms(inventory.disks.begin(), inventory.disks.end());
    vms.insert(inventory.alive.begin(), inventory.alive.end());
    const std::set<VmId> alive(inventory.alive.begin(), inventory.alive.end());
    std::set<SnapshotId> snapshots(inventory.snapshots.begin(), inventory.snapshots.end());

    std::vector<Task<>> steps;
    for (Sandbox& sandbox : co_await context.database.read(store::all_sandboxes)) {
        vms.erase(sandbox.vm);
        snapshots.erase(sandbox.saved);
        if (sandbox.resident()) {
            steps.push_back(adopt(context, fleet, std::move(sandbox)));
        } else if (alive.contains(sandbox.vm)) {
            steps.push_back(fleet.stop(sandbox.vm));
        }
    }
    for (const Snapshot& snapshot : co_await context.database.read(store::all_snapshots)) {
        if (snapshot.state == SnapshotState::ready) snapshots.erase(snapshot.id);
    }
    if (!vms.empty() || !snapshots.empty()) {
        log::info("removing " + std::to_string(vms.size()) + " VMs and " + std::to_string(snapshots.size()) +
                  " snapshots that nothing refers to");
    }
    for (const VmId& vm : vms) steps.push_back(logged(fleet.destroy(vm)));
    for (const SnapshotId& snapshot : snapshots) steps.push_back(logged(context.worker.remove_snapshot(snapshot)));
    co_await all_of(std::move(steps));
}

}  // namespace berth::control
