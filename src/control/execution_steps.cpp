// The steps that actions share.
#include "base/log.hpp"
#include "channel/own_commands.hpp"
#include "control/execution.hpp"
#include "control/grants.hpp"
#include "control/volumes.hpp"

namespace berth::control {

Wishes Execution::wishes_for(const Shape& shape) const {
    return {.shape = shape,
            .runtime = before_.spec.runtime,
            .strict_runtime = context_.options.strict_runtime,
            .near = before_.placement.node_id};
}

const Site& Execution::site(const Wishes& wishes) {
    if (!site_) site_ = fleet_.choose(wishes);
    return site_;
}

const Site& Execution::site_at_rest() { return site({.near = before_.placement.node_id, .reads = before_.saved}); }

Task<> Execution::borrow(SnapshotId snapshot) {
    const ScopeExit phase =
        context_.options.vault.objects && !snapshot.empty() ? timeline_.time("download") : ScopeExit();
    held_.push_back(co_await context_.vault.borrow(site_, before_.org, std::move(snapshot)));
}

Task<> Execution::deposit_made() {
    const ScopeExit phase =
        context_.options.vault.objects && !made_snapshots_.empty() ? timeline_.time("upload") : ScopeExit();
    for (const SnapshotId& snapshot : made_snapshots_) {
        if (std::ranges::count(obsolete_snapshots_, snapshot) == 0)
            held_.push_back(co_await context_.vault.deposit(site_, before_.org, snapshot));
    }
}

Task<VmId> Execution::new_vm(Site site, SandboxId owner, Shape shape) {
    const VmId vm = VmId::generate();
    fleet_.enlist(vm, owner, reserve(site, shape));
    made_vms_[vm] = std::move(site);
    co_await pools_.give_way();
    co_return vm;
}

Reservation Execution::reserve(const Site& site, const Shape& shape) {
    if (std::optional<Reservation> promised = std::exchange(admitted_, std::nullopt)) return std::move(*promised);
    // A rollback that takes no more than it is about to free works on a full host too.
    if (operation_.action == Action::rollback && before_.resident() && shape.memory_mib <= before_.shape.memory_mib) {
        return fleet_.reserve_anyway(site, shape);
    }
    return fleet_.reserve(site, shape);
}

void Execution::take_over(const VmId& vm, const Shape& shape) {
    next_.vm = vm;
    next_.saved = {};
    next_.shape = shape;
    next_.placement = site_.node->placement;
    ++next_.generation;
}

Task<> Execution::restore(SnapshotId snapshot, Shape shape, Placement origin,
                          std::optional<channel::Identity> identity) {
    const bool is_new = snapshot.empty();
    Wishes wishes = wishes_for(shape);
    wishes.restores = std::move(origin.machine);
    wishes.near = std::move(origin.node_id);
    wishes.reads = is_new ? release_.disk : snapshot;
    take_over(co_await new_vm(site(wishes), before_.id, shape), shape);
    co_await borrow(wishes.reads);
    if (is_new) co_await give_volumes();
    ScopeExit phase = timeline_.time("restore");
    next_.placement = co_await site_->start({next_.vm, shape, std::move(snapshot), release_, std::move(identity)});
    phase.run();
    // The base snapshot for volumes has no service, which would be using what they are about to cover.
    if (is_new && !before_.spec.mounts.empty()) co_await start_workload();
}

Task<> Execution::give_volumes() {
    for (const VolumeMount& mount : before_.spec.mounts) co_await borrow(mount.content);
    co_await site_->give_volumes(next_.vm, before_.spec.mounts);
}

Task<> Execution::unpack(SnapshotId snapshot, bool to_boot) {
    Wishes wishes = to_boot ? wishes_for(before_.spec.resources.at_boot(next_.shape)) : Wishes();
    wishes.reads = snapshot;
    next_.vm = VmId::generate();
    next_.saved = {};
    next_.placement = site(wishes).node->placement;
    made_vms_[next_.vm] = site_;
    co_await borrow(snapshot);
    // The volumes in another sandbox's snapshot are not this one's.
    const bool is_new = operation_.action == Action::create;
    co_await site_->unpack_disk(next_.vm, std::move(snapshot), next_.shape.disk_mib,
                                !is_new && !before_.spec.mounts.empty());
    if (is_new) co_await give_volumes();
}

/// In a cluster, a stopped sandbox's disk rests in the object store, and no worker is tied to it.
Task<> Execution::shelve_disk() {
    if (!context_.claims.shared() || next_.vm.empty()) co_return;
    next_.saved = made_snapshots_.emplace_back(SnapshotId::generate());
    held_.push_back(co_await context_.vault.await_turn(site_, before_.org, next_.saved));
    co_await site_->snapshot({std::exchange(next_.vm, {}), next_.saved, SnapshotType::disk, next_.shape});
}

Task<> Execution::boot() {
    if (next_.vm.empty()) co_await unpack(next_.saved, true);
    const Shape shape = before_.spec.resources.at_boot(next_.shape);
    fleet_.enlist(next_.vm, before_.id, reserve(site_, shape));
    take_over(VmId(next_.vm), shape);
    co_await pools_.give_way();
    ScopeExit phase = timeline_.time("boot");
    co_await site_->boot(next_.vm, shape, identity_of(before_.id));
    phase.run();
    co_await start_workload();
}

Task<> Execution::start_workload() {
    const ScopeExit phase = timeline_.time("workload");
    co_await mount_volumes();
    if (next_.config.start.empty()) co_return;

    // The disk is the user's by now, so a service that no longer starts must not keep them from it.
    TemplateConfig config = next_.config;
    config.ready_timeout = std::min<Millis>(config.ready_timeout, 1min);
    exposed_ = true;
    co_await site_->govern(next_.vm,
                           co_await context_.database.read([&](store::Sql& sql) { return grant_of(sql, before_); }));
    const auto open = [this](channel::Request request) { return site_->open(next_.vm, std::move(request)); };
    if (const std::optional<Error> error = co_await attempt(channel::start_service(open, config))) {
        if (will_pass(*error)) throw Error(*error);
        log::warn(before_.id.str() + ": " + error->what());
    }
}

Task<> Execution::mount_volumes() {
    std::vector<channel::Mount> mounts;
    for (const VolumeMount& mount : before_.spec.mounts) {
        mounts.push_back({mount.path, mount.read_only, mount.size_mib});
        if (mount.content.empty() && operation_.action == Action::create)
            mounts.back().owner = next_.config.user.value_or("user");
    }
    if (!mounts.empty())
        co_await channel::await_result(co_await site_->open(next_.vm, {channel::Call::mount, to_json(mounts)}),
                                       after(2min));
}

/// In a transaction of its own, since a delete destroys the sandbox's copies before it commits.
Task<> Execution::return_volumes() {
    const std::vector<VolumeMount>& mounts = before_.spec.mounts;
    if (home_) co_await fleet_.stop(home_, before_.vm);
    std::vector<SnapshotId> written(mounts.size());
    for (std::size_t i = 0; i < mounts.size() && before_.situation().has_disk; ++i) {
        if (mounts[i].read_only) continue;
        site_at_rest();
        co_await borrow(before_.saved);
        written[i] = made_snapshots_.emplace_back(SnapshotId::generate());
        // With its disk lost, the volume stays as it was before the sandbox took it.
        if (!co_await site_->keep_volume(before_.vm, before_.saved, i, written[i]))
            written[i] = made_snapshots_.back() = {};
    }
    co_await deposit_made();
    require_attached();
    const std::vector<SnapshotId> replaced = co_await context_.database.write([&](store::Sql& sql) {
        Sandbox sandbox = require_current(sql);
        std::vector<SnapshotId> old = release_volumes(sql, sandbox, written);
        store::put(sql, sandbox);
        return old;
    });
    made_snapshots_.clear();
    for (const SnapshotId& snapshot : replaced) co_await fleet_.remove_snapshot(snapshot);
}

Task<worker::SnapshotResult> Execution::save(SnapshotId id, SnapshotType type, bool leave_paused, bool durable) {
    site_at_rest();
    if (durable) held_.push_back(co_await context_.vault.await_turn(site_, before_.org, id));
    made_snapshots_.push_back(id);
    const ScopeExit phase = timeline_.time("snapshot");
    if (!before_.saved.empty()) {
        co_await borrow(before_.saved);
        co_await site_->copy_snapshot(before_.saved, id, type);
        co_return worker::SnapshotResult{};
    }
    const worker::SnapshotResult taken =
        co_await site_->snapshot({before_.vm, id, type, before_.shape, leave_paused, durable});
    if (before_.state == State::running && !leave_paused) result_.pause_micros = taken.pause_micros;
    context_.metrics.count_snapshot(type, taken, result_.pause_micros.has_value());
    co_return taken;
}

}  // namespace berth::control
