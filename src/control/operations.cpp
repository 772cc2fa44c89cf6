#include "control/operations.hpp"

#include "base/log.hpp"

namespace berth::control {
namespace {

constexpr std::size_t max_queued = 100;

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

Job prepare(store::Sql& sql, Operation operation) {
    Sandbox sandbox = store::get_sandbox(sql, {operation.org}, operation.sandbox);
    const OperationInput& input = operation.input;
    Variant variant{input.type, input.restart};
    std::optional<Snapshot> source;
    if (operation.action == Action::rollback || (operation.action == Action::create && !input.snapshot.empty())) {
        source = source_of(sql, operation);
        variant.snapshot = input.restore_memory ? source->type : SnapshotType::disk;
    }
    const Plan planned = plan(sandbox.situation(), operation.action, variant);
    sandbox.shown = planned.shown;
    store::put(sql, sandbox);
    store::put(sql, operation);
    return {std::move(operation), std::move(sandbox), planned, std::move(source)};
}

/// Whether this is an idle action that is no longer due. One that a crash cut short has to be completed regardless.
bool overtaken_by_use(const Job& job) {
    const Operation& operation = job.operation;
    const bool first_attempt = operation.events.size() == 2;
    const bool for_idleness =
        operation.input.automatic && operation.action != Action::snapshot && operation.action != Action::update;
    if (!for_idleness || !first_attempt) return false;
    const std::optional<DueAction> due = job.sandbox.spec.idle.next(job.sandbox.state, job.sandbox.activity, now());
    return !due || due->at > now() || due->action != operation.action;
}

/// Claims the sandbox's next operation. Those that need no work, or cannot run, end here.
std::optional<Job> claim(store::Sql& sql, const SandboxId& id) {
    for (Operation& operation : store::unfinished_operations(sql, id)) {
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

}  // namespace

Operation enqueue(store::Sql& sql, const Sandbox& sandbox, Action action, OperationInput input) {
    const std::size_t queued = store::unfinished_operations(sql, sandbox.id).size();
    // A sandbox's backlog must not keep the operator from changing a profile.
    const bool for_profile = input.patch.network && input.automatic;
    if (!for_profile && queued >= max_queued + (action == Action::remove ? 1 : 0)) {
        throw Error(Code::rate_limited, "the sandbox has " + std::to_string(queued) + " operations waiting");
    }
    const Timestamp time = now();
    // Named now, so that neither expiry nor a delete can take it while the rollback waits.
    if (action == Action::rollback)
        input.snapshot = snapshot_named(sql, sandbox.id, input.snapshot_name).value_or(Snapshot()).id;
    if (action == Action::snapshot || action == Action::checkpoint) {
        input.snapshot = SnapshotId::generate();
        store::put(sql, Snapshot{.id = input.snapshot,
                                 .org = sandbox.org,
                                 .sandbox = sandbox.id,
                                 .type = input.type,
                                 .label = input.label,
                                 .periodic = input.automatic,
                                 .shape = sandbox.shape,
                                 .template_ref = sandbox.spec.template_ref,
                                 .template_digest = sandbox.template_digest,
                                 .env = sandbox.spec.env,
                                 .created_at = time});
    }
    Operation operation{.id = OperationId::generate(),
                        .org = sandbox.org,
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

void Operations::report_death(const SandboxId& id, const VmId& vm, const std::string& why) {
    log::warn(id.str() + " failed: " + why);
    deaths_[id][vm] = why;
    kick(id);
}

Task<> Operations::drain(SandboxId id) {
    Context& context = services_.context;
    co_await context.phase_changed.wait_until([&] { return context.phase != Phase::starting; }, never);
    // What is still queued at a shutdown runs after the next start.
    while (context.phase < Phase::draining && std::exchange(lanes_.at(id), false)) {
        if (const std::optional<Error> error = co_await attempt(run_next(id))) {
            log::error("operations of " + id.str() + " will be retried: " + error->what());
            lanes_.at(id) = true;
            co_await sleep_for(1s);
        }
    }
    lanes_.erase(id);
    promised_.erase(id);
}

Task<> Operations::run_next(SandboxId id) {
    Context& context = services_.context;
    const Deaths deaths = deaths_.contains(id) ? deaths_.at(id) : Deaths();
    std::optional<Sandbox> sandbox;
    std::optional<Job> job = co_await context.database.write(
        [&](store::Sql& sql) {
            sandbox = deaths.empty() ? std::nullopt : store::find_sandbox(sql, id);
            if (sandbox && sandbox->resident() && deaths.contains(sandbox->vm)) {
                sandbox->lose_memory(State::failed, deaths.at(sandbox->vm));
                store::put(sql, *sandbox);
            }
            return claim(sql, id);
        },
        store::Commit::relaxed);
    // A fork's child can die before it has a row. The fork comes back for that.
    if (sandbox) {
        context.announce(*sandbox);
        std::erase_if(deaths_[id], [&](const auto& death) { return deaths.contains(death.first); });
        if (deaths_[id].empty()) deaths_.erase(id);
    }
    context.changes.notify(id.str());
    if (!job) co_return;

    lanes_.at(id) = true;
    add_activity_(job->sandbox);
    if (overtaken_by_use(*job)) job->plan = {job->sandbox.state, std::nullopt, true};
    auto promised = promised_.extract(id);
    Execution execution(services_, std::move(*job),
                        promised ? std::optional(std::move(promised.mapped())) : std::nullopt);
    co_await execution.run();
    for (const SandboxId& child : execution.children()) {
        if (deaths_.contains(child)) kick(child);
    }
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
