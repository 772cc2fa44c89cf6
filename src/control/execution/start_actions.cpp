// The actions that give a sandbox a VM.

#include "control/execution/actions.hpp"
#include "control/policy/effective_policy.hpp"
#include "control/storage/volume_locks.hpp"

namespace berth::control::actions {
namespace {

Sandbox child_of(const Sandbox& parent, const ChildPatch& patch, IdSource& ids) {
    Sandbox child{.id = SandboxId::generate(ids),
                  .org = parent.org,
                  .parent = parent.id,
                  .spec = parent.spec,
                  .template_digest = parent.template_digest,
                  .config = parent.config,
                  .exposures = parent.restrictions().exposures,
                  .shape = parent.shape,
                  .state = State::running,
                  .generation = 1};
    child.descend_from(parent.id, parent.ancestors);
    patch.apply(child.spec);
    if (std::exchange(child.spec.disposable, false)) {
        child.spec.idle = IdlePolicy::standard();
        child.spec.schedule = {};
    }
    return child;
}

/// Adds the way out to an error about memory that cannot be restored.
Error with_advice(const Error& error, const std::string& advice) {
    if ((!error.is(Reason::snapshot_damaged) && !error.is(Reason::snapshot_incompatible)) ||
        std::string_view(error.what()).contains("`disk`"))
        return error;
    return error.with_message(error.what() + (". To start from its disk alone, " + advice));
}

Task<> advised(Task<> task, std::string advice) {
    if (const std::optional<Error> error = co_await attempt(std::move(task))) throw with_advice(*error, advice);
}

Task<> create_from_template(Run& run) {
    // The release that gave the sandbox its shape, even if the tag has moved since.
    const std::string& reference = run.before.spec.template_ref;
    const std::string& digest = run.before.template_digest;
    Release release = co_await run.services.releases.find(
        {run.before.org}, digest.empty() ? reference : TemplateRef::parse(reference).name + "@" + digest);
    PlacementConstraints constraints = run.staging.constraints_for(run.before.shape);
    constraints.reads = release.disk;
    if (release.disk.empty() && reference.contains('@')) constraints.base_digest = release.digest;
    co_await run.launcher.start_release(std::move(release), std::move(constraints));
}

Task<> start_child(Run& run, Sandbox& child, SnapshotId source) {
    const WorkerRef& worker = run.staging.worker_of(child.vm);
    if (worker->node_id() != run.staging.worker()->node_id())
        run.staging.keep(co_await run.services.snapshots.download(worker, child.org, source));
    child.forked_from = source;
    child.placement = co_await worker->start({child.vm, child.shape, std::move(source), {}, identity_of(child.id)});
}

void store_child(store::Sql& sql, Run& run, Sandbox child, const std::optional<NetworkPatch>& network) {
    const Timestamp time = child.created_at = child.updated_at = child.scheduled_snapshot_at = sql.now();
    child.activity.note(Activity::command, time);
    std::optional<Lifetime>& lifetime = child.spec.lifetime;
    if (const std::optional<Millis> term = run.input.term) (lifetime ? *lifetime : lifetime.emplace()).term = *term;
    if (!run.input.term) child.spec.drop_lifetime();
    if (lifetime) lifetime->follow(State::creating, State::running, time);
    take_volumes(sql, {child.org}, child);
    const NetworkSpec inherited = child.spec.network;
    if (network) change_network(sql, child, *network, run.input.actor);
    store::put(sql, child);
    store::put_metadata(sql, child);
    if (child.spec.network == inherited && inherited != NetworkSpec()) audit_policy(sql, child, run.input.actor);
    run.committer.apply_policy_after(sql, child);
}

}  // namespace

Task<> create(Run& run) {
    const std::optional<Snapshot>& source = run.transition.source;
    if (!source) {
        co_await create_from_template(run);
    } else if (source->type == SnapshotType::full && run.before.spec.restore_memory) {
        co_await advised(run.launcher.restore(source->id, source->shape, source->placement, identity_of(run.before.id)),
                         "create with restore_memory false");
    } else {
        co_await run.launcher.unpack(source->id, true);
        co_await run.launcher.boot();
    }
    co_await run.committer.commit();
}

Task<> restore_saved(Run& run) {
    const auto identity = run.before.has_ancestors_identity ? std::optional(identity_of(run.before.id)) : std::nullopt;
    return advised(run.launcher.restore(run.before.saved, run.before.shape, run.before.placement, identity),
                   "kill the sandbox and then start it");
}

Task<> wake(Run& run) {
    if (run.before.state == State::paused) {
        co_await run.staging.home()->resume(run.before.vm);
    } else {
        co_await (run.before.state == State::suspended ? restore_saved(run) : run.launcher.boot());
    }
    co_await run.committer.commit();
}

Task<> roll_back(Run& run) {
    const Snapshot target = run.transition.source.value_or(Snapshot());
    const bool with_memory = target.type == SnapshotType::full && run.input.restore_memory;
    constexpr const char* advice = "roll back with restore_memory false";
    run.next.shape = target.shape;
    ++run.next.lineage;
    // The old VM and the new must never both have a network, and the old one's worker could be out of reach later.
    run.transition.cut_off = run.before.resident();
    if (run.transition.cut_off) co_await run.staging.home()->apply_policy(run.before.vm, {});
    if (with_memory && run.input.restart) {
        co_await advised(run.launcher.restore(target.id, target.shape, target.placement, identity_of(run.before.id)),
                         advice);
    } else if (with_memory) {
        const WorkerRef& worker = run.staging.choose({.near = target.placement.node_id, .reads = target.id});
        co_await run.staging.fetch(target.id);
        run.next.vm = {};
        run.next.has_ancestors_identity = target.sandbox != run.before.id;
        run.next.saved = run.staging.new_snapshot(SnapshotType::full);
        if (target.placement.machine) run.next.placement = target.placement;
        co_await advised(worker->copy_snapshot(target.id, run.next.saved, SnapshotType::full), advice);
    } else {
        co_await run.launcher.unpack(target.id, run.input.restart);
        co_await (run.input.restart ? run.launcher.boot() : run.staging.save_stopped_disk());
    }
    co_await run.committer.commit(Committer::Then::clean_up);
}

Task<> fork(Run& run) {
    const ExecutionServices& services = run.services;
    PlacementConstraints constraints = run.staging.constraints_for(run.before.shape);
    constraints.restores = run.before.placement.machine;
    constraints.near = run.staging.choose_near_disk()->node_id();
    constraints.insists_on_near = true;
    std::vector<Sandbox> children;
    const ForkPatches patches = run.input.children.value_or(ForkPatches());
    bool spreads = false;
    for (std::int64_t i = 0; i < run.input.count; ++i) {
        Sandbox& child = children.emplace_back(child_of(run.before, patches.of_child(i), services.context.ids));
        const WorkerRef worker = services.fleet.choose(constraints);
        spreads = spreads || worker->node_id() != constraints.near;
        child.vm = run.staging.new_vm(worker);
        services.fleet.reserve(*worker, child.vm, child.shape);
        run.transition.result.children.push_back(child.id);
    }
    // The snapshot need not be durable: the children's memory is as volatile as any running sandbox's, and each syncs
    // its own disk.
    const SnapshotId source = run.staging.new_snapshot(SnapshotType::full);
    run.staging.discard_later(source);
    co_await run.staging.save(source, SnapshotType::full, false, false);
    if (spreads) co_await run.staging.upload(source);

    std::vector<Task<>> starts;
    starts.reserve(children.size());
    for (Sandbox& child : children) starts.push_back(start_child(run, child, source));
    ScopeExit phase = run.transition.timeline.time("restore");
    co_await all_of(std::move(starts));
    phase.run();

    co_await run.committer.commit(Committer::Then::finish, [&](store::Sql& sql, Sandbox&) {
        for (std::size_t i = 0; i < children.size(); ++i)
            store_child(sql, run, children[i], patches.of_child(i).network);
    });
}

}  // namespace berth::control::actions
