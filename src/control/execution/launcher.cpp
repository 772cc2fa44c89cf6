#include "control/execution/launcher.hpp"

#include "base/log.hpp"
#include "channel/services.hpp"
#include "control/policy/effective_policy.hpp"

namespace berth::control {

void Launcher::take_over(const VmId& vm, const Shape& shape) {
    next_.vm = vm;
    next_.saved = {};
    next_.has_ancestors_identity = false;
    next_.shape = shape;
    if (const auto& info = staging_.worker()->node().info) next_.placement = info->placement;
    ++next_.generation;
}

void Launcher::start_new_vm(const PlacementConstraints& constraints, const Shape& shape) {
    const WorkerRef& worker = staging_.choose(constraints);
    const VmId vm = staging_.new_vm(worker);
    services_.fleet.reserve(*worker, vm, shape);
    take_over(vm, shape);
}

Task<bool> Launcher::claim_pooled(std::string digest, PlacementConstraints constraints) {
    staging_.redeem_promise();
    const std::optional<PooledVm> pooled = services_.pools.take(before_.org, digest, constraints);
    if (!pooled) co_return false;
    const ScopeExit phase = transition_.timeline.time("assign");
    staging_.add_vm(pooled->vm, pooled->worker);
    services_.fleet.reserve(*pooled->worker, pooled->vm, before_.shape);
    if (const std::optional<Error> error =
            co_await attempt(pooled->worker->assign(pooled->vm, identity_of(before_.id)))) {
        log::warn("a pooled VM was unusable: " + std::string(error->what()));
        staging_.forget_vm(pooled->vm);
        co_await logged(pooled->worker->destroy(pooled->vm));
        co_return false;
    }
    staging_.use(pooled->worker);
    take_over(pooled->vm, before_.shape);
    co_return true;
}

Task<> Launcher::start_release(Release release, PlacementConstraints constraints) {
    next_.config = release.config;
    // For whoever installs systemd in `base`.
    if (release.disk.empty()) next_.config.boots_init = true;
    transition_.result.pooled = before_.spec.mounts.empty() && co_await claim_pooled(release.digest, constraints);
    if (!transition_.result.pooled) start_new_vm(constraints, before_.shape);
    // During an upgrade, workers differ in their `base`.
    next_.template_digest = release.disk.empty() ? staging_.worker()->info().base.digest : release.digest;
    if (transition_.result.pooled) co_return;
    co_await staging_.fetch(release.disk);
    co_await give_volumes();
    ScopeExit phase = transition_.timeline.time("restore");
    next_.placement =
        co_await staging_.worker()->start({next_.vm, before_.shape, {}, std::move(release), identity_of(before_.id)});
    phase.run();
    // The base snapshot for volumes has no service, which would be using the directories that they are about to cover.
    if (!before_.spec.mounts.empty()) co_await start_workload();
}

Task<> Launcher::restore(SnapshotId snapshot, Shape shape, Placement origin,
                         std::optional<channel::Identity> identity) {
    PlacementConstraints constraints = staging_.constraints_for(shape);
    constraints.restores = std::move(origin.machine);
    constraints.insists_on_near = before_.evicted && !before_.destination.empty();
    constraints.near = constraints.insists_on_near ? before_.destination : origin.node_id;
    constraints.reads = snapshot;
    start_new_vm(constraints, shape);
    co_await staging_.fetch(snapshot);
    const ScopeExit phase = transition_.timeline.time("restore");
    next_.placement =
        co_await staging_.worker()->start({next_.vm, shape, std::move(snapshot), {}, std::move(identity)});
}

Task<> Launcher::give_volumes() {
    for (const VolumeMount& mount : before_.spec.mounts) co_await staging_.fetch(mount.content);
    co_await staging_.worker()->give_volumes(next_.vm, before_.spec.mounts);
}

Task<> Launcher::unpack(SnapshotId snapshot, bool to_boot) {
    PlacementConstraints constraints =
        to_boot ? staging_.constraints_for(before_.spec.resources.at_boot(next_.shape)) : PlacementConstraints();
    constraints.reads = snapshot;
    const WorkerRef& worker = staging_.choose(constraints);
    next_.vm = staging_.new_vm(worker);
    next_.saved = {};
    next_.placement = worker->info().placement;
    if (constraints.shape) services_.fleet.reserve(*worker, next_.vm, *constraints.shape);
    co_await staging_.fetch(snapshot);
    // The volumes in another sandbox's snapshot are not this sandbox's.
    const bool is_new = transition_.operation.action == Action::create;
    co_await worker->unpack_disk(next_.vm, std::move(snapshot), next_.shape.disk_mib,
                                 !is_new && !before_.spec.mounts.empty());
    if (is_new) co_await give_volumes();
}

Task<> Launcher::boot() {
    if (next_.vm.empty()) co_await unpack(next_.saved, true);
    const Shape shape = before_.spec.resources.at_boot(next_.shape);
    staging_.redeem_promise();
    // `unpack` has reserved the memory for a new VM.
    if (next_.vm == before_.vm) services_.fleet.reserve(*staging_.worker(), next_.vm, shape);
    ScopeExit phase = transition_.timeline.time("boot");
    co_await staging_.worker()->boot(next_.vm, shape, identity_of(before_.id));
    phase.run();
    take_over(VmId(next_.vm), shape);
    co_await start_workload();
}

/// The service needs its network before the commit. The operation's row names the VM first, since nothing else would
/// keep a replica that runs the operation again from starting the service in a second VM.
Task<> Launcher::expose() {
    Operation operation = transition_.operation;
    operation.exposed = {staging_.worker()->node_id(), next_.vm};
    EffectivePolicy effective = co_await services_.context.database.write([&](store::Sql& sql) {
        staging_.require_current(sql);
        store::put(sql, operation);
        return effective_policy_of(sql, before_);
    });
    transition_.operation = std::move(operation);
    co_await staging_.worker()->apply_policy(next_.vm, std::move(effective));
}

Task<> Launcher::start_workload() {
    const ScopeExit phase = transition_.timeline.time("workload");
    co_await mount_volumes();
    const auto open = [this](channel::Request request) {
        return staging_.worker()->open(next_.vm, std::move(request));
    };
    channel::Services services = co_await channel::find_services(open, next_.config);
    if (!services.any()) co_return;
    co_await expose();

    // The disk is the user's by now, so a service that no longer starts must not keep them from it.
    TemplateConfig& config = services.config;
    config.ready_timeout = std::min<Millis>(config.ready_timeout, 1min);
    for (App& app : config.apps) app.startup_timeout = std::min<Millis>(app.startup_timeout, 1min);
    if (const std::optional<Error> error = co_await attempt(channel::start_services(open, services))) {
        if (is_transient(*error)) throw Error(*error);
        log::warn(before_.id.str() + ": " + error->what());
    }
}

Task<> Launcher::mount_volumes() {
    std::vector<channel::Mount> mounts;
    for (const VolumeMount& mount : before_.spec.mounts) {
        mounts.push_back({mount.path, mount.read_only, mount.size_mib});
        if (mount.content.empty() && transition_.operation.action == Action::create)
            mounts.back().owner = next_.config.user.value_or("user");
    }
    if (mounts.empty()) co_return;
    auto stream = co_await staging_.worker()->open(next_.vm, {channel::Call::mount, to_json(mounts)});
    co_await channel::await_result(std::move(stream), services_.context.clock.after(2min));
}

}  // namespace berth::control
