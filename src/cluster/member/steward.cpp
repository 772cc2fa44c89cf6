#include "cluster/member/steward.hpp"

#include "base/log.hpp"

namespace berth::cluster {

Steward::Steward(const Executor& executor, worker::HostWorker& worker, StewardOptions options)
    : worker_(worker), options_(options), tasks_(executor) {
    worker_.on_failure(std::bind_front(&Steward::note_death, this));
    jobs_.on_free = [this](const std::string& name) {
        const auto vm = vms_.find(VmId::try_parse(name).value_or(VmId()));
        if (vm == vms_.end()) return;
        // While it was in use, no replica could judge it.
        if (!vm->second.death.empty() || (vm->second.alive && !vm->second.governed)) on_trouble();
    };
}

void Steward::note_death(const VmId& vm, const std::string& why) {
    Vm& dead = vms_[vm];
    dead = {.uses = dead.uses, .death = why};
    on_status();
    on_trouble();
}

Task<> Steward::adopt_one(VmId vm) {
    const ScopeExit turn = co_await jobs_.take_turn(vm.str());
    if (!co_await worker_.adopt(vm, true)) note_death(vm, "it could not be adopted after its worker's restart");
}

Task<> Steward::adopt() {
    // A guest that is slow to pause must not hold up the others.
    for (const VmId& vm : (co_await worker_.inventory()).alive) {
        vms_[vm] = {.alive = true};
        tasks_.spawn("adopt " + vm.str(), adopt_one(vm));
    }
}

void Steward::set_node(worker::NodeInfo node) {
    node_ = std::move(node);
    on_status();
}

Status Steward::status() const {
    Status status{epoch_, node_,
                  static_cast<std::int64_t>(static_cast<double>(worker_.memory_mib()) * options_.memory_overcommit)};
    for (const auto& [id, vm] : vms_) (vm.spare ? status.spare_mib : status.committed_mib) += vm.memory_mib;
    status.lack = worker_.lacks_room().transform(Failure::from);
    status.stalled = worker_.stalled_vms();
    return status;
}

std::set<VmId> Steward::residents() const {
    std::set<VmId> ids;
    for (const auto& [id, vm] : vms_) {
        if (vm.alive && !vm.spare) ids.insert(id);
    }
    return ids;
}

Task<> Steward::hold_still(VmId vm) {
    const ScopeExit turn = co_await jobs_.take_turn(vm.str());
    if (epoch_ == 0 && vms_.contains(vm) && vms_.at(vm).alive) co_await worker_.pause(vm);
}

void Steward::fence() {
    epoch_ = 0;
    for (const auto& [id, vm] : vms_) tasks_.spawn("pause " + id.str(), hold_still(id));
    on_status();
}

Task<Holdings> Steward::holdings() {
    Holdings found{.disks = (co_await worker_.inventory()).disks};
    for (const auto& [id, vm] : vms_) {
        if (vm.alive) found.alive.push_back(id);
    }
    co_return found;
}

Task<> Steward::end_vm(VmId vm, bool keep_disk) {
    co_await (keep_disk ? worker_.stop(vm) : worker_.destroy(vm));
    vms_[vm] = {.uses = vms_[vm].uses};
    if (!keep_disk) vms_.erase(vm);
    on_status();
}

/// After a failure the VM counts as ungoverned, so that a replica tries again.
Task<> Steward::govern(VmId vm, Grant grant) {
    const bool owned = !grant.sandbox.empty();
    vms_[vm].governed = false;
    co_await worker_.govern(vm, std::move(grant));
    vms_[vm].governed = owned && vms_[vm].alive;
}

Task<> Steward::obey(Order order, std::int64_t epoch, bool wanted) {
    const ScopeExit turn = co_await jobs_.take_turn(order.vm.str());
    if (epoch != epoch_) co_return;
    if (!order.grant) co_return co_await end_vm(order.vm, wanted);
    if (!vms_.contains(order.vm) || !vms_.at(order.vm).alive) co_return on_trouble();
    vms_.at(order.vm).memory_mib = order.memory_mib;
    on_status();
    co_await govern(order.vm, std::move(*order.grant));
    co_await (order.paused ? worker_.pause(order.vm) : worker_.resume(order.vm));
}

void Steward::begin(std::int64_t epoch, const Holdings& reported, const std::vector<Order>& orders) {
    epoch_ = epoch;
    // No job of an earlier epoch can commit.
    jobs_.release_if([](std::int64_t, std::int64_t) { return true; });
    std::set<VmId> unwanted(reported.disks.begin(), reported.disks.end());
    for (const Order& order : orders) {
        unwanted.erase(order.vm);
        tasks_.spawn("resume " + order.vm.str(), obey(order, epoch, true));
    }
    if (!unwanted.empty()) log::info("removing " + std::to_string(unwanted.size()) + " VMs that nothing refers to");
    for (const VmId& vm : unwanted) tasks_.spawn("remove " + vm.str(), obey({vm}, epoch, false));
    on_status();
}

void Steward::set_roster(Roster roster) {
    const auto has_left = [&](const Replica& replica) { return roster.has_left(replica.number); };
    const bool someone_left = std::ranges::any_of(roster_.members, has_left);
    roster_ = std::move(roster);
    jobs_.release_if([this](std::int64_t replica, std::int64_t) { return roster_.has_left(replica); });
    if (someone_left) on_trouble();
}

Task<> Steward::make_room(VmId vm, std::int64_t memory_mib, bool spare) {
    const Status before = status();
    if (before.lack || before.committed_mib + (spare ? before.spare_mib : 0) + memory_mib > before.memory_mib)
        throw Error(Code::capacity_unavailable, "the worker has no room for it", {{"reason", "node_full"}});
    vms_[vm] = {.spare = spare, .memory_mib = memory_mib, .uses = vms_[vm].uses};
    on_status();
    for (Status load = status(); load.committed_mib + load.spare_mib > load.memory_mib; load = status()) {
        const auto pooled =
            std::ranges::find_if(vms_, [](const auto& entry) { return entry.second.spare && entry.second.alive; });
        if (pooled == vms_.end()) break;
        const VmId victim = pooled->first;
        const ScopeExit turn = co_await jobs_.take_turn(victim.str());
        if (!vms_.contains(victim) || !vms_.at(victim).spare) continue;
        co_await worker_.stop(victim);
        note_death(victim, "it gave way to a sandbox");
    }
}

Task<std::vector<StockItem>> Steward::stock() {
    for (const VmId& vm : (co_await worker_.inventory()).disks) vms_.try_emplace(vm);
    std::vector<StockItem> items;
    items.reserve(vms_.size());
    for (const auto& [id, vm] : vms_)
        items.push_back({id, vm.alive, jobs_.users_of(id.str()) != 0, vm.governed, vm.death, vm.uses});
    co_return items;
}

Task<> Steward::reap(VmId vm, std::int64_t uses, bool keep_disk) {
    if (jobs_.users_of(vm.str()) != 0 || !vms_.contains(vm) || vms_.at(vm).uses != uses) co_return;
    const ScopeExit turn = co_await jobs_.take_turn(vm.str());
    co_await end_vm(vm, keep_disk);
}

}  // namespace berth::cluster
