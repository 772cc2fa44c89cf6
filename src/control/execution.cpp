// The commit protocol, and the steps that actions share. The actions themselves are in actions.cpp.
#include "control/execution.hpp"

#include "base/log.hpp"
#include "control/grants.hpp"

namespace berth::control {
namespace {

bool takes_snapshot(Action action) { return action == Action::snapshot || action == Action::checkpoint; }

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

std::optional<Sandbox> conclude(store::Sql& sql, Operation& operation, const std::optional<Error>& failure) {
    const Timestamp time = now();
    if (failure) operation.failure = Failure::from(*failure);
    if (failure && takes_snapshot(operation.action)) fail_snapshot(sql, operation, *failure);
    operation.advance(failure ? OperationState::failed : OperationState::succeeded, time);
    store::put(sql, operation);

    std::optional<Sandbox> sandbox = store::find_sandbox(sql, operation.sandbox);
    if (!sandbox) return sandbox;
    sandbox->shown.reset();
    sandbox->retry_at = failure && operation.input.automatic ? time + 30s : 0;
    if (failure && sandbox->state == State::creating) {
        sandbox->state = State::failed;
        sandbox->note = printable(failure->what(), 2000);
        sandbox->updated_at = time;
    }
    store::put(sql, *sandbox);
    return sandbox;
}

Execution::Execution(ExecutionContext services, Job job, std::optional<Reservation> admitted)
    : context_(services.context),
      fleet_(services.fleet),
      pools_(services.pools),
      worker_(context_.worker),
      operation_(std::move(job.operation)),
      before_(std::move(job.sandbox)),
      next_(before_),
      plan_(job.plan),
      snapshot_(std::move(job.snapshot)),
      admitted_(std::move(admitted)) {
    next_.state = plan_.target;
}

Task<> Execution::run() {
    const ScopeExit busy = pools_.live_work();
    std::optional<Error> failure = co_await attempt(dispatch());
    if (failure) log::warn(verb_of(operation_.action) + " " + before_.id.str() + ": " + failure->what());
    if (operation_.result) {
        // Past the commit point it has succeeded. What cannot be removed now is an orphan for the next start.
        failure.reset();
        if (const auto error = co_await attempt(discard_replaced())) log::error(error->what());
    } else {
        co_await undo();
    }
    if (!operation_.finished()) co_await finish(std::move(failure));
}

Task<> Execution::commit(Mutation mutation, bool finish) {
    require_attached();
    Operation operation = operation_;
    result_.state = next_.state;
    operation.result = result_;
    const std::optional<Sandbox> stored = co_await context_.database.write([&](store::Sql& sql) {
        // Read again, because activity and timeouts are written outside of operations.
        Sandbox sandbox = store::get_sandbox(sql, {before_.org}, before_.id);
        const Timestamp time = now();
        if (next_.state != before_.state || next_.lineage != before_.lineage) sandbox.note.clear();
        if (next_.state == State::running && (before_.state != State::running || next_.vm != before_.vm)) {
            sandbox.activity.note(Activity::command, time);
            // Time at rest counts, so a sandbox that runs only in short spells is still snapshotted.
            if (sandbox.scheduled_snapshot_at == 0) sandbox.scheduled_snapshot_at = time;
        }
        sandbox.state = next_.state;
        sandbox.vm = next_.vm;
        sandbox.saved = next_.saved;
        sandbox.shape = next_.shape;
        sandbox.placement = next_.placement;
        sandbox.template_digest = next_.template_digest;
        sandbox.generation = next_.generation;
        sandbox.lineage = next_.lineage;
        sandbox.updated_at = time;
        if (mutation) mutation(sql, sandbox);
        if (sandbox.resident() && (sandbox.generation != before_.generation || operation.input.patch.network))
            grants_[sandbox.vm] = grant_of(sql, sandbox);
        if (sandbox.state == State::deleted) {
            store::erase_sandbox(sql, sandbox.id);
        } else {
            store::put(sql, sandbox);
        }
        if (finish) return conclude(sql, operation, std::nullopt);
        store::put(sql, operation);
        return std::optional(std::move(sandbox));
    });
    operation_ = std::move(operation);
    for (auto& [vm, grant] : grants_) co_await worker_.govern(vm, std::move(grant));
    context_.announce(stored.value_or(before_));
}

/// Once the server has let go of its VMs, nothing more is stored, and the next server runs the operation again.
void Execution::require_attached() const {
    if (context_.phase == Phase::detached) throw Error(Code::service_unavailable, "the server is shutting down");
}

Task<> Execution::finish(std::optional<Error> failure) {
    require_attached();
    const std::optional<Sandbox> stored = co_await context_.database.write([&](store::Sql& sql) {
        if (failure && memory_lost_) {
            Sandbox sandbox = store::get_sandbox(sql, {before_.org}, before_.id);
            sandbox.lose_memory(State::failed, printable(failure->what(), 2000));
            store::put(sql, sandbox);
        }
        return conclude(sql, operation_, failure);
    });
    context_.announce(stored.value_or(before_));
}

Task<> Execution::undo() {
    std::vector<Task<>> steps;
    steps.reserve(made_vms_.size());
    for (const VmId& vm : made_vms_) steps.push_back(fleet_.destroy(vm));
    for (const SnapshotId& snapshot : made_snapshots_) steps.push_back(worker_.remove_snapshot(snapshot));
    if (before_.resident() && !memory_lost_) {
        steps.push_back(before_.state == State::paused ? worker_.pause(before_.vm) : worker_.resume(before_.vm));
    }
    if (!before_.resident() && !before_.vm.empty()) steps.push_back(fleet_.stop(before_.vm));
    if (const auto error = co_await attempt(all_of(std::move(steps))))
        log::warn(std::string("undoing it: ") + error->what());
}

Task<> Execution::discard_replaced() {
    if (next_.vm != before_.vm) co_await fleet_.destroy(before_.vm);
    if (next_.saved != before_.saved) co_await worker_.remove_snapshot(before_.saved);
    for (const SnapshotId& snapshot : obsolete_snapshots_) co_await worker_.remove_snapshot(snapshot);
}

Task<VmId> Execution::new_vm(SandboxId owner, Shape shape) {
    const VmId vm = VmId::generate();
    fleet_.enlist(vm, owner, reserve(shape));
    made_vms_.push_back(vm);
    co_await pools_.give_way();
    co_return vm;
}

Reservation Execution::reserve(const Shape& shape) {
    if (std::optional<Reservation> promised = std::exchange(admitted_, std::nullopt)) return std::move(*promised);
    // A rollback that takes no more than it is about to free works on a full host too.
    if (operation_.action == Action::rollback && before_.resident() && shape.memory_mib <= before_.shape.memory_mib) {
        return fleet_.reserve_anyway(shape, context_.node.placement);
    }
    return fleet_.reserve(shape);
}

void Execution::take_over(const VmId& vm, const Shape& shape) {
    next_.vm = vm;
    next_.saved = {};
    next_.shape = shape;
    next_.placement = context_.node.placement;
    ++next_.generation;
}

Task<> Execution::restore(SnapshotId snapshot, Shape shape, std::optional<channel::Identity> identity) {
    take_over(co_await new_vm(before_.id, shape), shape);
    next_.placement =
        co_await worker_.start({next_.vm, shape, std::move(snapshot), next_.template_digest, std::move(identity)});
}

Task<> Execution::unpack(SnapshotId snapshot) {
    next_.vm = made_vms_.emplace_back(VmId::generate());
    next_.saved = {};
    co_await worker_.unpack_disk(next_.vm, std::move(snapshot), next_.shape.disk_mib);
}

Task<> Execution::boot() {
    Shape shape = before_.spec.resources.over(next_.shape);
    shape.disk_mib = next_.shape.disk_mib;
    fleet_.enlist(next_.vm, before_.id, reserve(shape));
    take_over(VmId(next_.vm), shape);
    co_await pools_.give_way();
    co_await worker_.boot(next_.vm, shape, identity_of(before_.id));
}

Task<worker::SnapshotResult> Execution::save(SnapshotId id, SnapshotType type, bool leave_paused, bool durable) {
    made_snapshots_.push_back(id);
    if (before_.state == State::suspended) {
        co_await worker_.copy_snapshot(before_.saved, id, type);
        co_return worker::SnapshotResult{};
    }
    const worker::SnapshotResult taken =
        co_await worker_.snapshot({before_.vm, id, type, before_.shape, leave_paused, durable});
    if (before_.state == State::running && !leave_paused) result_.pause_micros = taken.pause_micros;
    co_return taken;
}

}  // namespace berth::control
