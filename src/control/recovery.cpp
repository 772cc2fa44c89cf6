// Brings a single server's worker and the store into agreement after a restart: adopts the VMs that rows name, and
// removes what none does.
#include "base/log.hpp"
#include "control/context.hpp"
#include "control/grants.hpp"
#include "control/local_fleet.hpp"
#include "store/template_queries.hpp"

namespace berth::control {
namespace {

constexpr const char* lost_disk = "its disk is not on this host: roll it back to one of its snapshots";

/// As on a host that replaces another.
Task<> note_lost_disk(Context& context, SandboxId id) {
    co_await context.database.write([&](store::Sql& sql) {
        std::optional<Sandbox> sandbox = store::find_sandbox(sql, id);
        if (!sandbox || sandbox->note == lost_disk) return;
        sandbox->lose_memory(State::failed, lost_disk);
        store::put(sql, *sandbox);
    });
}

}  // namespace

Task<> LocalFleet::adopt(Sandbox sandbox) {
    Context& context = services_->context;
    enlist(sandbox.vm, sandbox.id, book(committed_mib_, worker::memory_cost(sandbox.shape, sandbox.placement)));
    if (co_await worker_.adopt(sandbox.vm, sandbox.state == State::paused)) {
        Grant grant = co_await context.database.read([&](store::Sql& sql) { return grant_of(sql, sandbox); });
        co_return co_await worker_.govern(sandbox.vm, std::move(grant));
    }
    co_await stop(site(), sandbox.vm);
    log::warn(sandbox.id.str() + " lost its VM while the server was away, and is stopped");
    co_await context.database.write([&](store::Sql& sql) {
        Sandbox current = store::get_sandbox(sql, {sandbox.org}, sandbox.id);
        current.lose_memory(State::stopped, "its VM ended while the server was away, as in a host reboot");
        store::put(sql, current);
    });
}

Task<> LocalFleet::recover() {
    Context& context = services_->context;
    const worker::Inventory inventory = co_await worker_.inventory();
    std::set<VmId> vms(inventory.disks.begin(), inventory.disks.end());
    vms.insert(inventory.alive.begin(), inventory.alive.end());
    const std::set<VmId> alive(inventory.alive.begin(), inventory.alive.end());
    std::set<SnapshotId> snapshots(inventory.snapshots.begin(), inventory.snapshots.end());

    std::vector<Task<>> steps;
    for (Sandbox& sandbox : co_await context.database.read(store::all_sandboxes)) {
        const bool has_disk = vms.erase(sandbox.vm) != 0;
        snapshots.erase(sandbox.saved);
        if (!sandbox.vm.empty() && !has_disk) {
            steps.push_back(note_lost_disk(context, sandbox.id));
        } else if (sandbox.resident()) {
            steps.push_back(adopt(std::move(sandbox)));
        } else if (alive.contains(sandbox.vm)) {
            steps.push_back(stop(site(), sandbox.vm));
        }
    }
    for (const Snapshot& snapshot : co_await context.database.read(store::all_snapshots)) {
        if (snapshot.state == SnapshotState::ready) snapshots.erase(snapshot.id);
    }
    for (const Volume& volume : co_await context.database.read(store::all_volumes)) snapshots.erase(volume.content);
    for (const Release& release : co_await context.database.read(store::all_releases)) snapshots.erase(release.disk);
    co_await context.database.write([&](store::Sql& sql) { store::erase_layers_without(sql, inventory.snapshots); },
                                    store::Commit::relaxed);
    for (const Layer& layer : co_await context.database.read(store::all_layers)) snapshots.erase(layer.disk);
    if (!vms.empty() || !snapshots.empty()) {
        log::info("removing " + std::to_string(vms.size()) + " VMs and " + std::to_string(snapshots.size()) +
                  " snapshots that nothing refers to");
    }
    // An orphan that cannot be removed must not keep the server from starting.
    for (const VmId& vm : vms) steps.push_back(logged(destroy(site(), vm)));
    for (const SnapshotId& snapshot : snapshots) steps.push_back(logged(worker_.remove_snapshot(snapshot)));
    co_await all_of(std::move(steps));
}

}  // namespace berth::control
