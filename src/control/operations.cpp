#include "control/operations.hpp"

#include "base/log.hpp"
#include "store/cluster_queries.hpp"
#include "store/tenant_queries.hpp"

namespace berth::control {
namespace {

constexpr std::size_t max_queued = 100;
constexpr std::array need_no_disk{Action::remove, Action::rollback, Action::update, Action::enable_snapshots,
                                  Action::disable_snapshots};

/// The sandbox's snapshot with this id, or its newest with this label that has not failed.
std::optional<Snapshot> snapshot_named(store::Sql& sql, const SandboxId& id, const std::string& name) {
    for (Snapshot& snapshot : store::snapshots_of(sql, id)) {
        if (snapshot.id.str() == name || (snapshot.label == name && snapshot.state != SnapshotState::failed))
            return std::move(snapshot);
    }
    return std::nullopt;
}

/// The snapshot that a create or a rollback starts from.
Snapshot source_of(store::Sql& sql, const Operation& operation) {
    const OperationInput& input = operation.input;
    if (input.snapshot.empty())
        throw Error(Code::not_found, "the sandbox has no snapshot " + quote(input.snapshot_name));
    Snapshot found = store::get_snapshot(sql, {operation.org}, input.snapshot);
    found.require_ready();
    return found;
}

/// What the operation will add to its organization's charge.
Charge growth_of(store::Sql& sql, const Sandbox& sandbox, const Operation& operation, State target,
                 const std::optional<Snapshot>& source, SnapshotType restored) {
    if (operation.action == Action::snapshot || operation.action == Action::checkpoint) {
        // It has been charged since it was queued, when the sandbox may have been smaller.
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
    if (sandbox.stranded && std::ranges::count(need_no_disk, operation.action) == 0)
        throw Error(Code::conflict, "cannot " + verb_of(operation.action) + " the sandbox: " + sandbox.note,
                    {{"reason", "node_lost"}});
    std::optional<Snapshot> source;
    if (operation.action == Action::rollback || (operation.action == Action::create && !input.snapshot.empty())) {
        source = source_of(sql, operation);
        variant.snapshot = input.restore_memory ? source->type : SnapshotType::disk;
    }
    const Plan planned = plan(sandbox.situation(), operation.action, variant);
    // One that a crash cut short has been admitted already.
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

/// Whether this is an idle action that is no longer due. One that a crash cut short has to be completed regardless.
bool overtaken_by_use(const Job& job) {
    const Operation& operation = job.operation;
    if (operation.input.moving) return operation.action == Action::wake && !job.sandbox.displaced;
    const bool first_attempt = operation.events.size() == 2;
    const bool for_idleness =
        operation.input.automatic && operation.action != Action::snapshot && operation.action != Action::update;
    if (!for_idleness || !first_attempt) return false;
    const std::optional<DueAction> due = job.sandbox.next_action(now());
    if (!due || due->at > now()) return true;
    const bool before_delete = operation.action == Action::stop && due->action == Action::remove;
    return due->action != operation.action && !before_delete;
}

std::string lane_of(const SandboxId& id) { return "lane " + id.str(); }

/// Claims the next of a sandbox's operations. Those that need no work, or cannot run, end here, and stay in `queue`.
std::optional<Job> claim(store::Sql& sql, std::vector<Operation>& queue) {
    for (Operation& operation : queue) {
        if (operation.result && operation.input.patch.network) {
            const Sandbox sandbox = store::get_sandbox(sql, {operation.org}, operation.sandbox);
            return Job{operation, sandbox, {sandbox.state}};
        }
        if (operation.result) {
            conclude(sql, operation, std::nullopt);
            continue;
        }
        if (operation.state == OperationState::running) operation.advance(OperationState::queued, now());
        operation.advance(OperationState::running, now());
        try {
            return prepare(sql, operation);
        } catch (const Error& error) {
            if (describe(error.code()).retryable) throw;
            conclude(sql, operation, error);
        }
    }
    return std::nullopt;
}

void fail_by(store::Sql& sql, Sandbox& sandbox, const Operations::Death& death) {
    if (!sandbox.resident() || death.generation.value_or(sandbox.generation) != sandbox.generation) return;
    sandbox.lose_memory(State::failed, death.why);
    store::put(sql, sandbox);
}

void report(Context& context, const Operation& operation, const Timeline& timeline) {
    context.metrics.count(operation, timeline);
    const log::Fields fields{{"sandbox_id", operation.sandbox.str()},
                             {"operation_id", operation.id.str()},
                             {"request_id", operation.input.cause.request_id},
                             {"trace_id", context.tracer.add(operation, timeline)},
                             {"millis", std::to_string((operation.updated_at - operation.created_at) / 1000)}};
    const std::string verb = verb_of(operation.action);
    operation.failure ? log::warn(verb + " failed: " + operation.failure->message, fields)
                      : log::info(verb + " succeeded", fields);
}

}  // namespace

Operation enqueue(store::Sql& sql, const Sandbox& sandbox, Action action, OperationInput input) {
    const std::size_t queued = store::unfinished_operations(sql, sandbox.id).size();
    // A sandbox's backlog must not keep the operator from changing a profile.
    const bool for_profile = input.patch.network && input.automatic;
    if (!for_profile && queued >= max_queued + (action == Action::remove ? 1 : 0)) {
        throw Error(Code::rate_limited, "the sandbox has " + std::to_string(queued) + " operations waiting");
    }
    // What it has written to a volume has to reach the disk first.
    if (action == Action::remove && any_writable(sandbox.spec.mounts) && queued < max_queued)
        enqueue(sql, sandbox, Action::stop, {.must_sync = true, .automatic = input.automatic});
    if (action == Action::rollback && any_writable(sandbox.spec.mounts) && !input.revert_volumes)
        throw Error(
            Code::conflict,
            "a rollback would discard what the sandbox has written to its volumes since the snapshot: to accept "
            "that, set revert_volumes, or --revert-volumes",
            {{"reason", "volume_in_use"}});
    const Timestamp time = now();
    // Named now, so that neither expiry nor a delete can take it while the rollback waits.
    if (action == Action::rollback)
        input.snapshot = snapshot_named(sql, sandbox.id, input.snapshot_name).value_or(Snapshot()).id;
    if (action == Action::snapshot || action == Action::checkpoint) {
        input.snapshot = SnapshotId::generate();
        const Snapshot snapshot{.id = input.snapshot,
                                .org = sandbox.org,
                                .scope = sandbox.spec.network.scope,
                                .sandbox = sandbox.id,
                                .type = input.type,
                                .label = input.label,
                                .periodic = input.automatic,
                                .shape = sandbox.shape,
                                .template_ref = sandbox.spec.template_ref,
                                .template_digest = sandbox.template_digest,
                                .env = sandbox.spec.env,
                                .created_at = time};
        store::require_quota(sql, sandbox.org, snapshot.charge());
        store::put(sql, snapshot);
    }
    Operation operation{.id = OperationId::generate(),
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

void Operations::kick(const SandboxId& id) {
    if (lanes_.insert_or_assign(id, true).second) tasks_.spawn("operations of " + id.str(), drain(id));
}

Task<> Operations::kick_all() {
    for (const SandboxId& id : co_await services_.context.database.read(store::sandboxes_with_work)) kick(id);
}

void Operations::report_death(const SandboxId& id, Death death) {
    log::warn("a sandbox has failed: " + death.why, {{"sandbox_id", id.str()}});
    const VmId vm = death.vm;
    deaths_[id][vm] = std::move(death);
    kick(id);
}

/// One of them may be able to reach the worker that this one cannot.
Task<> Operations::offer_to_others(SandboxId id) {
    Context& context = services_.context;
    co_await context.database.write(
        [&](store::Sql& sql) { store::drop_claim(sql, lane_of(id), context.claims.tenure.replica); });
    context.changes.tell_others(std::string(work_topic) + id.str());
}

Task<> Operations::drain(SandboxId id) {
    Context& context = services_.context;
    co_await context.phase_changed.wait_until([&] { return context.phase != Phase::starting; }, never);
    // What is still queued at a shutdown runs after the next start.
    while (context.phase < Phase::draining && std::exchange(lanes_.at(id), false)) {
        if (const std::optional<Error> error = co_await attempt(run_next(id))) {
            log::error("operations of " + id.str() + " will be retried: " + error->what());
            lanes_.at(id) = true;
            if (context.claims.shared()) co_await attempt(offer_to_others(id));
            co_await sleep_for(1s);
        }
    }
    lanes_.erase(id);
    promised_.erase(id);
}

Task<> Operations::run_next(SandboxId id) {
    Context& context = services_.context;
    const Deaths deaths = deaths_.contains(id) ? deaths_.at(id) : Deaths();
    const std::int64_t replica = context.claims.tenure.replica;
    std::optional<Sandbox> sandbox;
    std::vector<Operation> queue;
    bool changed = false;
    std::optional<Job> job = co_await context.database.write(
        [&](store::Sql& sql) -> std::optional<Job> {
            queue = store::unfinished_operations(sql, id);
            changed = !queue.empty() || !deaths.empty();
            // The replica that has the lane looks again before it lets go.
            if (replica != 0 && changed && !store::take_claim(sql, lane_of(id), replica)) return std::nullopt;
            sandbox = deaths.empty() ? std::nullopt : store::find_sandbox(sql, id);
            if (sandbox && deaths.contains(sandbox->vm)) fail_by(sql, *sandbox, deaths.at(sandbox->vm));
            std::optional<Job> next = claim(sql, queue);
            if (replica != 0 && !next) store::drop_claim(sql, lane_of(id), replica);
            return next;
        },
        store::Commit::relaxed);
    if (sandbox) context.announce(*sandbox);
    // A fork's child can die before it has a row. The fork comes back for that. In a cluster, its worker does.
    if (sandbox || (replica != 0 && !deaths.empty())) {
        std::erase_if(deaths_[id], [&](const auto& death) { return deaths.contains(death.first); });
        if (deaths_[id].empty()) deaths_.erase(id);
    }
    if (changed) context.changes.notify(id.str());
    for (const Operation& operation : queue) {
        if (operation.finished()) report(context, operation, {});
    }
    if (!job) co_return;

    lanes_.at(id) = true;
    add_activity_(job->sandbox);
    if (overtaken_by_use(*job)) job->plan = {job->sandbox.state, std::nullopt, true};
    auto promised = promised_.extract(id);
    Execution execution(services_, std::move(*job),
                        promised ? std::optional(std::move(promised.mapped())) : std::nullopt);
    co_await execution.run();
    report(context, execution.operation(), execution.timeline());
    for (const SandboxId& child : execution.children()) {
        if (deaths_.contains(child)) kick(child);
    }
}

Task<Operation> Operations::succeed(Caller caller, OperationId id) {
    Operation operation = co_await await(std::move(caller), id, after(15min));
    if (operation.failure) throw operation.failure->to_error();
    if (!operation.finished())
        throw Error(Code::service_unavailable, "the operation " + id.str() + " is still under way");
    co_return operation;
}

Task<Operation> Operations::await(Caller caller, OperationId id, Deadline deadline,
                                  std::function<bool(const Operation&)> satisfied) {
    Context& context = services_.context;
    const auto read = [&](store::Sql& sql) { return store::get_operation(sql, caller, id); };
    Operation operation = co_await context.database.read(read);
    if (satisfied(operation) || deadline <= Clock::now()) co_return operation;
    Changes::Watch watch(context.changes, operation.sandbox.str());
    for (;;) {
        operation = co_await context.database.read(read);
        if (satisfied(operation) || !co_await watch.wait(deadline)) co_return operation;
    }
}

}  // namespace berth::control
