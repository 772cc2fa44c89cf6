#include "control/operations.hpp"

#include "base/log.hpp"

namespace berth::control {
namespace {

constexpr std::size_t max_queued = 100;

/// The snapshot that a create or a rollback starts from.
Snapshot source_of(store::Sql& sql, const Operation& operation) {
    const std::string& name = operation.input.snapshot_name;
    std::optional<Snapshot> found;
    if (operation.action == Action::create) found = store::get_snapshot(sql, {operation.org}, operation.input.snapshot);
    if (operation.action == Action::rollback) {
        for (Snapshot& snapshot : store::snapshots_of(sql, operation.sandbox)) {
            const bool named =
                snapshot.id.str() == name || (snapshot.label == name && snapshot.state == SnapshotState::ready);
            if (named && !found) found = std::move(snapshot);
        }
    }
    if (!found) throw Error(Code::not_found, "the sandbox has no snapshot " + quote(name));
    if (found->state != SnapshotState::ready) {
        throw Error(Code::failed_precondition,
                    "snapshot " + found->id.str() + " is " + name_of(found->state) + ", not ready");
    }
    return std::move(*found);
}

Job prepare(store::Sql& sql, Operation operation) {
    Sandbox sandbox = store::get_sandbox(sql, {operation.org}, operation.sandbox);
    OperationInput& input = operation.input;
    Variant variant{input.type, input.restart};
    std::optional<Snapshot> source;
    if (operation.action == Action::rollback || (operation.action == Action::create && !input.snapshot.empty())) {
        source = source_of(sql, operation);
        input.snapshot = source->id;
        variant.snapshot = input.restore_memory ? source->type : SnapshotType::disk;
    }
    const Plan planned = plan(sandbox.situation(), operation.action, variant);
    sandbox.shown = planned.shown;
    store::put(sql, sandbox);
    store::put(sql, operation);
    return {std::move(operation), std::move(sandbox), planned, std::move(source)};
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
    if (queued >= max_queued + (action == Action::remove ? 1 : 0)) {
        throw Error(Code::rate_limited, "the sandbox has " + std::to_string(queued) + " operations waiting");
    }
    const Timestamp time = now();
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
