// What each action does. The steps that they share are in execution_steps.cpp.
#include "base/log.hpp"
#include "control/execution.hpp"
#include "control/grants.hpp"
#include "control/volumes.hpp"

namespace berth::control {
namespace {

/// Erases the sandbox's failed snapshots, and its periodic ones but the newest `keep`, and returns them. A label pins
/// one.
std::vector<SnapshotId> expire_snapshots(store::Sql& sql, const SandboxId& id, std::int64_t keep) {
    std::vector<SnapshotId> expired;
    for (const Snapshot& snapshot : store::snapshots_of(sql, id)) {
        const bool wanted =
            snapshot.state != SnapshotState::failed && (!snapshot.periodic || snapshot.label || keep-- > 0);
        if (wanted || store::snapshot_in_use(sql, snapshot.id)) continue;
        store::erase_snapshot(sql, snapshot.id);
        expired.push_back(snapshot.id);
    }
    return expired;
}

Sandbox child_of(const Sandbox& parent) {
    Sandbox child{.id = SandboxId::generate(),
                  .org = parent.org,
                  .parent = parent.id,
                  .spec = parent.spec,
                  .template_digest = parent.template_digest,
                  .config = parent.config,
                  .exposures = parent.restrictions().exposures,
                  .shape = parent.shape,
                  .state = State::running,
                  .generation = 1};
    child.spec.name.reset();
    if (std::exchange(child.spec.disposable, false)) {
        child.spec.idle = IdlePolicy::standard();
        child.spec.schedule = {};
    }
    return child;
}

/// Adds the way out to an error about memory that cannot be restored.
Error with_advice(const Error& error, const std::string& advice) {
    if (!error.detail("reason").starts_with("snapshot_") || std::string_view(error.what()).contains("`disk`"))
        return error;
    return {error.code(), error.what() + (". To start from its disk alone, " + advice), error.details()};
}

Task<> advised(Task<> task, std::string advice) {
    if (const std::optional<Error> error = co_await attempt(std::move(task))) throw with_advice(*error, advice);
}

}  // namespace

Task<> Execution::dispatch() {
    if (plan_.already_done && before_.state == State::stopped) co_await shelve_disk();
    if (plan_.already_done) co_return co_await commit();
    switch (operation_.action) {
        case Action::create: co_return co_await create();
        case Action::remove: co_return co_await remove();
        case Action::update:
        case Action::enable_snapshots:
        case Action::disable_snapshots: co_return co_await update();
        case Action::pause: co_await home_->pause(before_.vm); co_return co_await commit();
        case Action::suspend: co_return co_await suspend();
        case Action::resume:
        case Action::restore:
        case Action::wake:
        case Action::start: co_return co_await wake();
        case Action::stop:
        case Action::kill: co_return co_await stop();
        case Action::checkpoint:
        case Action::snapshot: co_return co_await take_snapshot();
        case Action::fork: co_return co_await fork();
        case Action::rollback: co_return co_await roll_back(snapshot_.value_or(Snapshot()));
    }
}

Task<> Execution::create() {
    if (!snapshot_) {
        // The release that gave it its shape, even if the tag has moved since.
        const std::string& reference = before_.spec.template_ref;
        const std::string& digest = before_.template_digest;
        release_ = co_await context_.find_release(
            {before_.org}, digest.empty() ? reference : TemplateRef::parse(reference).name + "@" + digest);
        next_.config = release_.config;
        Wishes wishes = wishes_for(before_.shape);
        wishes.reads = release_.disk;
        if (release_.disk.empty() && reference.contains('@')) wishes.base_digest = release_.digest;
        if (before_.spec.mounts.empty()) co_await claim_pooled(wishes);
        // Each worker has built its own `base`.
        next_.template_digest = release_.disk.empty() ? site(wishes).node->base.digest : release_.digest;
        if (!result_.pooled) co_await restore({}, before_.shape, {}, identity_of(before_.id));
    } else if (snapshot_->type == SnapshotType::full && before_.spec.restore_memory) {
        co_await advised(restore(snapshot_->id, snapshot_->shape, snapshot_->placement, identity_of(before_.id)),
                         "create with restore_memory false");
    } else {
        co_await unpack(snapshot_->id, true);
        co_await boot();
    }
    co_await commit();
}

Task<> Execution::claim_pooled(Wishes wishes) {
    const std::optional<PooledVm> pooled = pools_.take(before_.org, release_.digest, wishes);
    if (!pooled) co_return;
    const ScopeExit phase = timeline_.time("assign");
    made_vms_[pooled->vm] = pooled->site;
    fleet_.enlist(pooled->vm, before_.id, reserve(pooled->site, before_.shape));
    if (const std::optional<Error> error =
            co_await attempt(pooled->site->assign(pooled->vm, identity_of(before_.id)))) {
        log::warn("a pooled VM was unusable: " + std::string(error->what()));
        made_vms_.clear();
        co_await logged(fleet_.destroy(pooled->site, pooled->vm));
        co_return;
    }
    site_ = pooled->site;
    take_over(pooled->vm, before_.shape);
    result_.pooled = true;
}

Task<> Execution::remove() {
    if (any_writable(before_.spec.mounts) && (before_.resident() || before_.state == State::suspended)) {
        throw Error(Code::conflict,
                    "the sandbox could not be stopped, so its volumes may lack writes: try again, or kill it first");
    }
    if (any_writable(before_.spec.mounts) && before_.stranded && operation_.input.actor.empty()) {
        throw Error(Code::conflict, "what it has written to a volume is on a lost worker", {{"reason", "node_lost"}});
    }
    if (before_.unsynced && operation_.input.automatic)
        throw Error(Code::conflict,
                    "the sandbox did not shut down cleanly, so its volumes may lack writes: start it, or delete it");
    // The other way round than elsewhere: once the sandbox is not found, nothing of it may be left.
    memory_lost_ = before_.resident();
    if (!before_.spec.mounts.empty()) co_await return_volumes();
    if (home_) co_await fleet_.destroy(home_, before_.vm);
    co_await fleet_.remove_snapshot(before_.saved);
    co_await commit([&](store::Sql& sql, Sandbox&) { obsolete_snapshots_ = expire_snapshots(sql, before_.id, 0); },
                    false);
}

Task<> Execution::update() {
    const SandboxPatch& patch = operation_.input.patch;
    const auto change = [&](store::Sql& sql, Sandbox& sandbox) {
        patch.apply(sandbox.spec);
        if (patch.network) change_network(sql, sandbox, *patch.network, operation_.input.actor);
        if (operation_.action != Action::update)
            sandbox.spec.schedule.enabled = operation_.action == Action::enable_snapshots;
        if (patch.idle) sandbox.activity.note(Activity::command, now());
        if (patch.metadata) store::put_metadata(sql, sandbox);
        if (patch.schedule) obsolete_snapshots_ = expire_snapshots(sql, sandbox.id, sandbox.spec.schedule.keep);
    };
    // A new policy counts as applied only once the gateway has it.
    co_await commit(change, !patch.network && !patch.schedule);
}

Task<> Execution::suspend() {
    next_.saved = SnapshotId::generate();
    next_.vm = {};
    co_await save(next_.saved, SnapshotType::full, true, true);
    co_await commit(nullptr, false);
}

Task<> Execution::wake() {
    if (before_.state == State::paused) {
        co_await home_->resume(before_.vm);
    } else if (before_.state == State::suspended) {
        co_await advised(restore(before_.saved, before_.shape, before_.placement, std::nullopt),
                         "kill the sandbox and then start it");
    } else {
        co_await boot();
    }
    co_await commit();
}

Task<> Execution::stop() {
    const bool gracefully = operation_.action == Action::stop;
    // Writes that the guest had not synced exist only in its saved memory, so a graceful stop wakes it first.
    if (before_.state == State::suspended && gracefully) {
        co_await advised(restore(before_.saved, before_.shape, before_.placement, std::nullopt),
                         "kill the sandbox and then start it");
    } else if (before_.state == State::suspended) {
        co_await unpack(before_.saved, false);
    }
    ScopeExit phase = timeline_.time("shut_down");
    std::optional<Error> unclean;
    if (gracefully && before_.state != State::failed) unclean = co_await attempt(site_->shut_down(next_.vm));
    // Where nothing is lost yet, a failure changes nothing. A guest that merely ignores the request is stopped, unless
    // a caller is deleting it, who can choose between trying again and killing it.
    const OperationInput& input = operation_.input;
    if (unclean && (before_.state == State::suspended || (input.must_sync && !input.automatic) || will_pass(*unclean) ||
                    unclean->detail("reason") == "disk_full"))
        throw Error(*unclean);
    require_attached();
    memory_lost_ = before_.resident();
    co_await fleet_.stop(site_, next_.vm);
    phase.run();
    co_await shelve_disk();
    ++next_.lineage;
    co_await commit([&](store::Sql&, Sandbox& sandbox) {
        sandbox.unsynced = unclean && input.must_sync;
        if (unclean)
            sandbox.note =
                std::string("it did not shut down cleanly, so unsynced writes may be lost: ") + unclean->what();
    });
}

Task<> Execution::take_snapshot() {
    const OperationInput& input = operation_.input;
    const worker::SnapshotResult taken = co_await save(input.snapshot, input.type, false, true);
    co_await commit([&](store::Sql& sql, Sandbox& sandbox) {
        Snapshot snapshot = store::get_snapshot(sql, {sandbox.org}, input.snapshot);
        snapshot.state = SnapshotState::ready;
        snapshot.memory_bytes = taken.memory_bytes;
        snapshot.shape = sandbox.shape;
        snapshot.template_digest = sandbox.template_digest;
        snapshot.config = sandbox.config;
        snapshot.restrictions = sandbox.restrictions();
        snapshot.placement = sandbox.placement;
        snapshot.has_volumes = !sandbox.spec.mounts.empty();
        store::put(sql, snapshot);
        obsolete_snapshots_ = expire_snapshots(sql, sandbox.id, sandbox.spec.schedule.keep);
    });
}

Task<> Execution::start_child(Sandbox& child, Site site, SnapshotId source) {
    if (site.node->placement.node_id != site_.node->placement.node_id)
        held_.push_back(co_await context_.vault.borrow(site, child.org, source));
    child.placement = co_await site->start({child.vm, child.shape, std::move(source), {}, identity_of(child.id)});
}

Task<> Execution::fork() {
    Wishes wishes = wishes_for(before_.shape);
    wishes.restores = before_.placement.machine;
    wishes.near = site_at_rest().node->placement.node_id;
    wishes.insists_on_near = true;
    std::vector<Sandbox> children;
    bool spreads = false;
    for (std::int64_t i = 0; i < operation_.input.count; ++i) {
        Sandbox& child = children.emplace_back(child_of(before_));
        const Site place = fleet_.choose(wishes);
        spreads = spreads || place.node->placement.node_id != wishes.near;
        child.vm = co_await new_vm(place, child.id, child.shape);
        result_.children.push_back(child.id);
    }
    // The children's memory is as volatile as any running sandbox's, and each syncs its own disk.
    const SnapshotId source = obsolete_snapshots_.emplace_back(SnapshotId::generate());
    co_await save(source, SnapshotType::full, false, false);
    if (spreads) held_.push_back(co_await context_.vault.deposit(site_, before_.org, source));

    std::vector<Task<>> starts;
    starts.reserve(children.size());
    for (Sandbox& child : children) starts.push_back(start_child(child, made_vms_.at(child.vm), source));
    ScopeExit phase = timeline_.time("restore");
    co_await all_of(std::move(starts));
    phase.run();

    co_await commit([&](store::Sql& sql, Sandbox&) {
        for (Sandbox& child : children) {
            child.created_at = child.updated_at = child.scheduled_snapshot_at = now();
            child.activity.note(Activity::command, child.created_at);
            std::optional<Lifetime>& lifetime = child.spec.lifetime;
            if (const std::optional<Millis> term = operation_.input.term)
                (lifetime ? *lifetime : lifetime.emplace()).term = *term;
            if (!operation_.input.term) child.spec.drop_lifetime();
            if (lifetime) lifetime->follow(State::creating, State::running, now());
            take_volumes(sql, {child.org}, child);
            store::put(sql, child);
            store::put_metadata(sql, child);
            if (child.spec.network != NetworkSpec()) audit_policy(sql, child, operation_.input.actor);
            grants_[child.vm] = grant_of(sql, child);
        }
    });
    for (const Sandbox& child : children) context_.announce(child);
}

Task<> Execution::roll_back(Snapshot target) {
    const bool with_memory = target.type == SnapshotType::full && operation_.input.restore_memory;
    next_.shape = target.shape;
    ++next_.lineage;
    // Its worker could be out of reach by the commit, and the old VM and the new must never both have a network.
    if (context_.claims.shared() && before_.resident()) co_await home_->govern(before_.vm, {});
    if (with_memory && operation_.input.restart) {
        co_await advised(restore(target.id, target.shape, target.placement, identity_of(before_.id)),
                         "roll back with restore_memory false");
    } else if (with_memory) {
        site({.near = target.placement.node_id, .reads = target.id});
        co_await borrow(target.id);
        next_.vm = {};
        next_.saved = made_snapshots_.emplace_back(SnapshotId::generate());
        if (target.placement.machine) next_.placement = target.placement;
        co_await advised(site_->copy_snapshot(target.id, next_.saved, SnapshotType::full),
                         "roll back with restore_memory false");
    } else {
        co_await unpack(target.id, operation_.input.restart);
        co_await (operation_.input.restart ? boot() : shelve_disk());
    }
    co_await commit(nullptr, false);
}

}  // namespace berth::control
