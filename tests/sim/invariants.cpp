#include "invariants.hpp"

#include "store/queries/records.hpp"

namespace berth::sim {
namespace {

template <class Identifier>
Identifier id_in(const store::Row& row, std::size_t column) {
    return Identifier::try_parse(row.text(column)).value_or(Identifier());
}

/// What any two clocks of a world can differ by.
constexpr auto clock_tolerance = 100ms;

}  // namespace

const Host* Invariants::host_of(const std::string& node) const {
    const auto machine = std::ranges::find(installation_.machines, node, &Machine::node);
    return machine == installation_.machines.end() || !machine->host ? nullptr : &*machine->host;
}

void Invariants::check() {
    const DatabaseServer::News news = installation_.database.take_news();
    bool changed = std::exchange(installation_.store.changed, false) || news.rows_changed;
    for (Machine& machine : installation_.machines) {
        if (machine.host && std::exchange(machine.host->changed, false)) changed = true;
    }
    if (!changed) return;
    if (std::exchange(power_cuts_, installation_.power_cuts) != power_cuts_) check_acknowledged();
    if (news.rows_changed) load_rows();
    for (const OperationId& id : news.ended) check_ending(id);
    check_data();
    check_vms();
}

void Invariants::load_rows() {
    const std::map<SandboxId, Row> earlier = std::exchange(rows_, {});
    snapshots_.clear();
    Charge sum;
    for (const store::Row& row :
         sql_.run("SELECT id, state, COALESCE(node_id, ''), COALESCE(vm_id, ''), COALESCE(saved_id, ''), generation, "
                  "places, vcpu, memory_mib, storage_mib FROM sandboxes")) {
        const auto id = id_in<SandboxId>(row, 0);
        const Row& now = rows_[id] = {row.text(1), row.text(2), id_in<VmId>(row, 3), id_in<SnapshotId>(row, 4),
                                      row.integer(5).has_value()};
        check_change(id, earlier.contains(id) ? earlier.at(id) : Row(), now);
        sum = sum.plus(store::charge_in(row, 6));
    }
    for (const store::Row& row : sql_.run("SELECT id, state, storage_mib FROM snapshots")) {
        if (row.text(1) == "ready") snapshots_.insert(id_in<SnapshotId>(row, 0));
        sum.storage_mib += row.integer(2).value_or(0);
    }
    for (const store::Row& row :
         sql_.run("SELECT record ->> 'content' FROM volumes WHERE record ->> 'content' IS NOT NULL UNION ALL "
                  "SELECT record ->> 'disk' FROM releases"))
        snapshots_.insert(id_in<SnapshotId>(row, 0));
    woken_from_.clear();
    for (const store::Row& row : sql_.run("SELECT woke_from FROM sandboxes WHERE woke_from IS NOT NULL"))
        woken_from_.insert(id_in<SnapshotId>(row, 0));
    indexes_.clear();
    for (const store::Row& row : sql_.run("SELECT snapshot_id, name FROM indexes WHERE state = 'current'"))
        indexes_[id_in<SnapshotId>(row, 0)] = row.text(1);
    check_usage(sum);
}

void Invariants::check_change(const SandboxId& id, const Row& before, const Row& now) {
    if (before.state != now.state)
        world_.trace(id.str() + " is " + now.state + " on " + now.node + " " + now.vm.str() + now.saved.str());
    if (now.state == "running" && (before.state.empty() || before.state == "creating" || before.state == "failed"))
        usable_since_[id] = world_.elapsed();
    if (now.state == "failed" && before.state != "failed") failed_at_[id] = world_.elapsed();
    if (!now.resident) return;
    if (now.vm != before.vm && cordoned.contains(now.node))
        world_.violate(id.str() + " was placed on " + now.node + " after that was cordoned");
    const Host* host = host_of(now.node);
    const ModelVm vm = host != nullptr && host->vms.contains(now.vm) ? host->vms.at(now.vm) : ModelVm();
    // A start waits a minute for the service, which a pause of the server can use up.
    const bool is_out_of_time = vm.service_since && world_.elapsed() > *vm.service_since + 59s;
    if (vm.awaits_ready_check && !is_out_of_time && now.state == "running" && before.state != "running")
        world_.violate(id.str() + " is running before its ready check has passed");
}

void Invariants::check_usage(const Charge& sum) {
    const std::vector<store::Row> kept =
        sql_.run("SELECT SUM(places), SUM(vcpu), SUM(memory_mib), SUM(storage_mib) FROM org_usage");
    if (store::charge_in(kept.at(0), 0) != sum)
        world_.violate("the running total of the usage is not that of the rows");
    if (sum.sandboxes > quota.sandboxes.value_or(sum.sandboxes) || sum.vcpu > quota.vcpu.value_or(sum.vcpu) ||
        sum.memory_mib > quota.memory_mib.value_or(sum.memory_mib) ||
        sum.storage_mib > quota.storage_mib.value_or(sum.storage_mib))
        world_.violate("the usage " + encode(sum) + " exceeds the quota " + encode(quota));
}

void Invariants::check_ending(const OperationId& id) {
    const std::optional<Operation> operation = store::find<Operation>(sql_, "operations", id.str());
    if (!operation || !operation->finished()) return;
    const std::string title = verb_of(operation->action) + " of " + operation->sandbox.str();
    world_.trace(title + (operation->input.automatic ? ", automatic, " : " ") +
                 (operation->failure ? "fails: " + operation->failure->message : "succeeds"));
    if (!ended_.insert(id).second) world_.violate("the " + title + " has ended twice");
    if (!operation->failure) return check_idle_action(*operation);
    const Failure& failure = *operation->failure;
    const bool is_damage = failure.reason == Reason::snapshot_damaged || failure.reason == Reason::object_damaged;
    if (is_damage || (failure.code == "internal" && !failure.message.contains(injected_fault)))
        world_.violate("the " + title + " has failed for no fault: " + failure.message);
}

/// A sandbox is idle only for the time in which it could have been used.
void Invariants::check_idle_action(const Operation& operation) {
    const bool puts_to_rest = operation.action == Action::pause || operation.action == Action::suspend;
    if (!puts_to_rest || !operation.input.automatic || operation.input.moving || !operation.result ||
        operation.result->state == State::running)
        return;
    const std::optional<Sandbox> sandbox = store::find_sandbox(sql_, operation.sandbox);
    if (!sandbox || sandbox->spec.idle.stages.empty()) return;
    const Duration usable_for =
        Duration(operation.started_at.value_or(0) - world_start) - usable_since_[operation.sandbox];
    if (usable_for > clock_tolerance && usable_for + clock_tolerance < sandbox->spec.idle.stages[0].at)
        world_.violate(operation.sandbox.str() + " was found idle " +
                       format_duration(std::chrono::floor<Millis>(usable_for)) + " after it became usable");
}

void Invariants::acknowledge(const Operation& ended) {
    if (store::find<Operation>(sql_, "operations", ended.id.str()).value_or(Operation()).state != ended.state)
        world_.violate("a client has seen " + ended.id.str() + " " + name_of(ended.state) + ", which no commit says");
    acknowledged_[ended.id] = ended.state;
}

/// After a power cut, which undoes the relaxed commits.
void Invariants::check_acknowledged() {
    std::erase_if(ended_, [&](const OperationId& id) {
        return !store::find<Operation>(sql_, "operations", id.str()).value_or(Operation()).finished();
    });
    for (const auto& [id, state] : acknowledged_) {
        if (!ended_.contains(id))
            world_.violate("a power cut has undone the end of " + id.str() + ", which a client had seen " +
                           name_of(state));
    }
}

void Invariants::check_data() {
    const Setup& setup = installation_.setup;
    const auto require_snapshot = [&](const SnapshotId& id) {
        const bool is_on_server = !setup.is_cluster() && host_of(std::string(local_node))->snapshots.contains(id);
        if (setup.object_store ? !(indexes_.contains(id) && installation_.store.has_whole(indexes_.at(id)))
                               : !is_on_server)
            world_.violate("a row names " + id.str() + ", which is not kept");
    };
    std::ranges::for_each(snapshots_, require_snapshot);
    if (setup.object_store) std::ranges::for_each(woken_from_, require_snapshot);
    // The next upload could borrow from any of them.
    for (const auto& [id, index] : indexes_) {
        if (!installation_.store.has_whole(index)) world_.violate("the index of " + id.str() + " lacks an object");
    }
    for (const auto& [id, row] : rows_) {
        if (doomed.contains(id)) continue;
        if (!row.saved.empty()) require_snapshot(row.saved);
        if (!row.vm.empty() && !host_of(row.node)->vms.contains(row.vm) &&
            !installation_.casualties.erased_vms.contains(row.vm))
            world_.violate("the disk of " + id.str() + " has been destroyed");
    }
}

void Invariants::check_vms() {
    // A service starts only in a VM that has its network, so this covers start commands too.
    std::set<SandboxId> active;
    for (const Machine& machine : installation_.machines) {
        if (!machine.host) continue;
        const Host& host = *machine.host;
        if (machine.serves_api && host.lease_until != Duration::max())
            world_.violate("a single server's gateways have a lease");
        for (const auto& [id, vm] : host.vms) {
            if (!host.is_active(vm, world_.elapsed())) continue;
            const SandboxId& sandbox = vm.effective.sandbox;
            if (!active.insert(sandbox).second) world_.violate(sandbox.str() + " runs twice");
            if (policy_revisions.contains(sandbox) && vm.effective.spec.revision < policy_revisions.at(sandbox))
                world_.violate(sandbox.str() + " runs with a policy that has been replaced");
        }
    }
}

}  // namespace berth::sim
