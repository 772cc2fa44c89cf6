#include "control/execution/queue.hpp"

#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

constexpr std::size_t max_queued = 100;
constexpr std::array need_no_disk{Action::remove, Action::rollback, Action::update, Action::enable_snapshots,
                                  Action::disable_snapshots};

/// The snapshot with this id, or the newest with this label that has not failed. The sandbox's own come first, and then
/// those of each ancestor.
std::optional<Snapshot> snapshot_named(store::Sql& sql, const Sandbox& sandbox, const std::string& name) {
    std::vector<SandboxId> owners = sandbox.ancestors;
    owners.insert(owners.begin(), sandbox.id);
    for (const SandboxId& owner : owners) {
        for (Snapshot& snapshot : store::snapshots_of(sql, owner)) {
            // Or else a key could read another scope's snapshot, or slip its own into another scope's sandbox.
            if (snapshot.scope != sandbox.spec.network.scope) continue;
            if (snapshot.id.str() == name || (snapshot.label == name && snapshot.state != SnapshotState::failed))
                return std::move(snapshot);
        }
    }
    return std::nullopt;
}

/// The snapshot that a create or a rollback starts from.
Snapshot source_of(store::Sql& sql, const Operation& operation) {
    const OperationInput& input = operation.input;
    if (input.snapshot.empty())
        throw Error(Code::not_found, "the sandbox and its ancestors have no snapshot " + quote(input.snapshot_name));
    Snapshot found = store::get_snapshot(sql, {operation.org}, input.snapshot);
    found.require_ready();
    return found;
}

/// What the operation will add to its organization's charge.
Charge growth_of(store::Sql& sql, const Sandbox& sandbox, const Operation& operation, State target,
                 const std::optional<Snapshot>& source, SnapshotType restored) {
    if (operation.action == Action::snapshot || operation.action == Action::checkpoint) {
        // The snapshot has been charged since it was queued, when the sandbox may have been smaller.
        Snapshot snapshot = store::get_snapshot(sql, {sandbox.org}, operation.input.snapshot);
        const Charge charged = snapshot.charge();
        snapshot.shape = sandbox.shape;
        return snapshot.charge().beyond(charged);
    }
    Sandbox next = sandbox;
    next.state = target;
    if (operation.action == Action::fork) {
        next.state = State::running;
        return Charge().plus(next.charge(), operation.input.count);
    }
    operation.input.patch.apply(next.spec);
    const bool rolls_back = operation.action == Action::rollback && source;
    if (rolls_back) next.shape = source->shape;
    const bool has_no_memory =
        rolls_back ? restored == SnapshotType::disk : sandbox.state == State::stopped || sandbox.state == State::failed;
    if (has_no_memory && target == State::running) next.shape = sandbox.spec.resources.at_boot(next.shape);
    return next.charge().beyond(sandbox.charge());
}

Job prepare(store::Sql& sql, Operation operation) {
    Sandbox sandbox = store::get_sandbox(sql, {operation.org}, operation.sandbox);
    const OperationInput& input = operation.input;
    Variant variant{input.type, input.restart};
    if (sandbox.before_node_lost && std::ranges::count(need_no_disk, operation.action) == 0)
        throw Error(Code::conflict, "cannot " + verb_of(operation.action) + " the sandbox: " + sandbox.note,
                    Reason::node_lost);
    std::optional<Snapshot> source;
    if (operation.action == Action::rollback || (operation.action == Action::create && !input.snapshot.empty())) {
        source = source_of(sql, operation);
        variant.snapshot = input.restore_memory ? source->type : SnapshotType::disk;
    }
    const Plan planned = plan(sandbox.situation(), operation.action, variant);
    // An operation that a crash cut short has been admitted already.
    if (const Charge more = growth_of(sql, sandbox, operation, planned.target, source, variant.snapshot);
        more != Charge() && !sandbox.booked) {
        store::require_quota(sql, sandbox.org, more);
        sandbox.booked = more;
    }
    sandbox.shown = planned.shown;
    store::put(sql, sandbox);
    store::put(sql, operation);
    return {std::move(operation), std::move(sandbox), planned, std::move(source)};
}

void fail_snapshot(store::Sql& sql, const Operation& operation, const Error& failure) {
    Snapshot snapshot = store::get_snapshot(sql, {operation.org}, operation.input.snapshot);
    snapshot.state = SnapshotState::failed;
    snapshot.label.reset();
    snapshot.failure = printable(failure.what(), 2000);
    if (snapshot.periodic) {
        store::erase_snapshot(sql, snapshot.id);
    } else {
        store::put(sql, snapshot);
    }
}

}  // namespace

Operation enqueue(store::Sql& sql, const Sandbox& sandbox, Action action, OperationInput input, OperationId id) {
    const std::size_t queued = store::unfinished_operations(sql, sandbox.id).size();
    // A sandbox's backlog must not keep the operator from changing a profile.
    const bool for_profile = input.patch.network && input.automatic;
    if (!for_profile && queued >= max_queued + (action == Action::remove ? 1 : 0)) {
        throw Error(Code::rate_limited, "the sandbox has " + std::to_string(queued) + " operations waiting");
    }
    // What the sandbox has written to a volume has to reach the disk first.
    if (action == Action::remove && any_writable(sandbox.spec.mounts) && queued < max_queued)
        enqueue(sql, sandbox, Action::stop, {.must_sync = true, .automatic = input.automatic});
    if (action == Action::rollback && any_writable(sandbox.spec.mounts) && !input.revert_volumes)
        throw Error(
            Code::conflict,
            "a rollback would discard what the sandbox has written to its volumes since the snapshot: to accept "
            "that, set revert_volumes, or --revert-volumes",
            Reason::volume_in_use);
    const Timestamp time = sql.now();
    // The snapshot is named now, so that neither expiry nor a delete can take it while the rollback waits.
    if (action == Action::rollback)
        input.snapshot = snapshot_named(sql, sandbox, input.snapshot_name).value_or(Snapshot()).id;
    if (action == Action::snapshot || action == Action::checkpoint) {
        input.snapshot = SnapshotId::generate(*sql.ids);
        const Snapshot snapshot{.id = input.snapshot,
                                .org = sandbox.org,
                                .scope = sandbox.spec.network.scope,
                                .sandbox = sandbox.id,
                                .type = input.type,
                                .label = input.label,
                                .periodic = input.automatic,
                                .sandbox_name = sandbox.spec.name.value_or(""),
                                .shape = sandbox.shape,
                                .template_ref = sandbox.spec.template_ref,
                                .template_digest = sandbox.template_digest,
                                .env = sandbox.spec.env,
                                .ancestors = sandbox.ancestors,
                                .created_at = time};
        store::require_quota(sql, sandbox.org, snapshot.charge());
        store::put(sql, snapshot);
    }
    Operation operation{.id = id.empty() ? OperationId::generate(*sql.ids) : std::move(id),
                        .org = sandbox.org,
                        .scope = sandbox.spec.network.scope,
                        .sandbox = sandbox.id,
                        .action = action,
                        .input = std::move(input),
                        .created_at = time};
    operation.advance(OperationState::queued, time);
    store::put(sql, operation);
    return operation;
}

Operation enqueue_policy_refresh(store::Sql& sql, const Sandbox& sandbox, std::string actor) {
    return enqueue(sql, sandbox, Action::update,
                   {.patch = {.network = NetworkPatch()}, .automatic = true, .actor = std::move(actor)});
}

std::optional<Job> claim_next(store::Sql& sql, std::vector<Operation>& queue) {
    for (Operation& operation : queue) {
        if (operation.result && operation.input.patch.network) {
            const Sandbox sandbox = store::get_sandbox(sql, {operation.org}, operation.sandbox);
            return Job{operation, sandbox, {sandbox.state}};
        }
        if (operation.result) {
            conclude(sql, operation, std::nullopt);
            continue;
        }
        if (operation.state == OperationState::running) operation.advance(OperationState::queued, sql.now());
        operation.advance(OperationState::running, sql.now());
        try {
            return prepare(sql, operation);
        } catch (const Error& error) {
            if (describe(error.code()).retryable) throw;
            conclude(sql, operation, error);
        }
    }
    return std::nullopt;
}

void conclude(store::Sql& sql, Operation& operation, const std::optional<Error>& failure) {
    conclude(sql, operation, failure, store::find_sandbox(sql, operation.sandbox));
}

void conclude(store::Sql& sql, Operation& operation, const std::optional<Error>& failure,
              std::optional<Sandbox> sandbox) {
    const Timestamp time = sql.now();
    if (failure) operation.failure = Failure::from(*failure);
    if (failure && takes_snapshot(operation.action)) fail_snapshot(sql, operation, *failure);
    operation.advance(failure ? OperationState::failed : OperationState::succeeded, time);
    store::put(sql, operation);

    if (!sandbox) return;
    sandbox->shown.reset();
    sandbox->booked.reset();
    sandbox->awaits_use = sandbox->awaits_use && sandbox->evicted;
    // The wake of a move whose suspend has failed must not cut the wait short.
    if (failure || !operation.input.moving) sandbox->retry_at = failure && operation.input.automatic ? time + 30s : 0;
    if (failure && sandbox->evicted && failure->is(Reason::no_worker)) sandbox->retry_at = 0;
    // The upload failed, so make the next periodic snapshot due even if the sandbox stays idle.
    if (failure && operation.input.automatic && takes_snapshot(operation.action) &&
        failure->is(Reason::object_store_unavailable))
        sandbox->scheduled_snapshot_at = sandbox->created_at;
    if (failure && sandbox->state == State::creating) {
        sandbox->state = State::failed;
        sandbox->note = printable(failure->what(), 2000);
        sandbox->updated_at = time;
    }
    store::put(sql, *sandbox);
}

}  // namespace berth::control
