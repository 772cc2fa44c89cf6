// The commit protocol. The actions are in actions.cpp, and the steps that they share in execution_steps.cpp.
#include "control/execution.hpp"

#include "base/log.hpp"
#include "control/grants.hpp"

namespace berth::control {
namespace {

/// A worker that has been out of reach for this long is neither back nor lost.
constexpr auto rerun_time = 15min;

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
    sandbox->booked.reset();
    // The wake of a move whose suspend has failed must not cut the wait short.
    if (failure || !operation.input.moving) sandbox->retry_at = failure && operation.input.automatic ? time + 30s : 0;
    if (failure && sandbox->displaced && failure->detail("reason") == "no_worker") sandbox->retry_at = 0;
    // Its work is still unsaved, even if it does no more.
    if (failure && operation.input.automatic && takes_snapshot(operation.action) &&
        failure->detail("reason") == "object_store_unavailable")
        sandbox->scheduled_snapshot_at = sandbox->created_at;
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
      fleet_(context_.fleet),
      pools_(services.pools),
      operation_(std::move(job.operation)),
      before_(std::move(job.sandbox)),
      next_(before_),
      plan_(job.plan),
      snapshot_(std::move(job.snapshot)),
      admitted_(std::move(admitted)) {
    next_.state = plan_.target;
    if (!before_.vm.empty()) home_ = site_ = fleet_.site_of(before_);
    // A rollback's new VM can be anywhere.
    if (operation_.action == Action::rollback) site_ = {};
}

/// It has been acknowledged, so it waits for the database, or for its worker to return or be lost.
bool Execution::runs_again(const Error& failure) const {
    return store::is_outage(failure) || (will_pass(failure) && now() < operation_.started_at.value_or(0) + rerun_time);
}

Task<> Execution::run() {
    const ScopeExit busy = pools_.live_work();
    timeline_.spans.push_back({"queue", operation_.created_at, now()});
    std::optional<Error> failure = co_await attempt(operation_.result ? govern_again() : dispatch());
    if (failure && (operation_.result || runs_again(*failure)))
        log::warn(verb_of(operation_.action) + " " + before_.id.str() + ": " + failure->what());
    if (operation_.result) {
        // Past the commit point it has succeeded. What cannot be removed now is an orphan, to be found later.
        co_await logged(discard_replaced());
        if (failure && !operation_.finished() && operation_.input.patch.network && runs_again(*failure))
            throw Error(*failure);
        failure.reset();
    } else {
        // Or else the VM could stay paused.
        if (const std::optional<Error> error = co_await undo(); error && runs_again(*error)) failure = error;
        if (failure && runs_again(*failure)) throw Error(*failure);
    }
    if (!operation_.finished()) co_await finish(std::move(failure));
}

/// For a new policy that was committed, and may not have reached the gateway.
Task<> Execution::govern_again() {
    if (!before_.resident()) co_return;
    co_await home_->govern(before_.vm,
                           co_await context_.database.read([&](store::Sql& sql) { return grant_of(sql, before_); }));
}

/// Returns the sandbox as it is now, because activity and timeouts are written outside of operations.
Sandbox Execution::require_current(store::Sql& sql) const {
    std::set<const worker::Worker*> checked{nullptr};
    const auto check_site = [&](const Site& used) {
        if (checked.insert(used.worker.get()).second) fleet_.require_current(sql, used);
    };
    check_site(home_);
    check_site(site_);
    for (const auto& [vm, used] : made_vms_) check_site(used);
    Sandbox sandbox = store::get_sandbox(sql, {before_.org}, before_.id);
    if (sandbox.state != before_.state || sandbox.lineage != before_.lineage)
        throw Error(Code::service_unavailable, "its worker was lost or has returned meanwhile",
                    {{"reason", "stale_epoch"}});
    return sandbox;
}

void Execution::apply(Sandbox& sandbox) const {
    const Timestamp time = now();
    const OperationInput& input = operation_.input;
    const Action action = operation_.action;
    if (next_.state != before_.state || next_.lineage != before_.lineage) {
        sandbox.note.clear();
        sandbox.stranded.reset();
        sandbox.unsynced = false;
    }
    if (next_.state == State::running && (before_.state != State::running || next_.vm != before_.vm)) {
        if (!input.moving) sandbox.activity.note(Activity::command, time);
        // Time at rest counts, so a sandbox that runs only in short spells is still snapshotted.
        if (sandbox.scheduled_snapshot_at == 0) sandbox.scheduled_snapshot_at = time;
    }
    if (next_.state != State::suspended || action == Action::suspend || action == Action::rollback)
        sandbox.displaced =
            input.moving && action == Action::suspend && (before_.state == State::running || before_.displaced);
    std::optional<Lifetime>& lifetime = sandbox.spec.lifetime;
    // Whoever wakes it through Berth's own API has given no timeout, and so has not asked for it to be deleted.
    const bool woken = next_.state == State::running && before_.state != State::running && action != Action::create;
    if (woken && !input.actor.empty() && !input.term && lifetime && lifetime->action == Action::remove)
        sandbox.spec.drop_lifetime();
    if (lifetime && (!input.moving || action != Action::wake))
        lifetime->follow(before_.state, next_.state, time, !input.automatic && !input.moving);
    if (next_.saved != sandbox.saved) {
        sandbox.woke_from = next_.saved.empty() ? sandbox.saved : SnapshotId();
        sandbox.waking.reset();
        if (!sandbox.woke_from.empty())
            sandbox.waking = {before_.state == State::suspended ? SnapshotType::full : SnapshotType::disk,
                              before_.shape, before_.placement, time};
    }
    sandbox.state = next_.state;
    sandbox.vm = next_.vm;
    sandbox.saved = next_.saved;
    sandbox.shape = next_.shape;
    sandbox.placement = next_.placement;
    sandbox.template_digest = next_.template_digest;
    sandbox.config = next_.config;
    sandbox.generation = next_.generation;
    sandbox.lineage = next_.lineage;
    sandbox.booked.reset();
    sandbox.updated_at = time;
}

Task<> Execution::commit(Mutation mutation, bool finish) {
    co_await deposit_made();
    require_attached();
    ScopeExit phase = timeline_.time("commit");
    Operation operation = operation_;
    result_.state = next_.state;
    operation.result = result_;
    const std::optional<Sandbox> stored = co_await context_.database.write([&](store::Sql& sql) {
        Sandbox sandbox = require_current(sql);
        apply(sandbox);
        if (mutation) mutation(sql, sandbox);
        if (sandbox.resident() && (sandbox.generation != before_.generation || operation.input.patch.network))
            grants_[sandbox.vm] = grant_of(sql, sandbox);
        if (sandbox.state == State::deleted) {
            store::erase_sandbox(sql, sandbox);
        } else {
            store::put(sql, sandbox);
        }
        if (finish) return conclude(sql, operation, std::nullopt);
        store::put(sql, operation);
        return std::optional(std::move(sandbox));
    });
    operation_ = std::move(operation);
    phase.run();
    if (!grants_.empty()) phase = timeline_.time("network");
    const ScopeExit tell([&] { context_.announce(stored.value_or(before_)); });
    std::vector<Task<>> steps;
    steps.reserve(grants_.size());
    for (auto& [vm, grant] : grants_)
        steps.push_back((made_vms_.contains(vm) ? made_vms_.at(vm) : home_)->govern(vm, std::move(grant)));
    co_await all_of(std::move(steps));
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
            const bool is_whole =
                next_.state == State::stopped && failure->detail("reason") == "object_store_unavailable";
            if (!sandbox.stranded)
                sandbox.lose_memory(is_whole ? State::stopped : State::failed, printable(failure->what(), 2000));
            store::put(sql, sandbox);
        }
        return conclude(sql, operation_, failure);
    });
    context_.announce(stored.value_or(before_));
}

/// No row names it, so nothing else would keep a rerun from starting its service on a second worker.
Task<> Execution::end_exposed() {
    for (;;) {
        const std::optional<Error> error = co_await attempt(fleet_.stop(site_, next_.vm));
        const bool in_doubt = error && error->detail("reason") == "node_unreachable";
        if (!in_doubt || !runs_again(*error) || context_.phase >= Phase::draining) co_return;
        co_await sleep_for(100ms);
    }
}

Task<std::optional<Error>> Execution::undo() {
    if (exposed_ && context_.claims.shared()) co_await end_exposed();
    std::vector<Task<>> steps;
    steps.reserve(made_vms_.size());
    for (const auto& [vm, place] : made_vms_) steps.push_back(fleet_.destroy(place, vm));
    for (const SnapshotId& snapshot : made_snapshots_) steps.push_back(site_->remove_snapshot(snapshot));
    if (before_.resident() && !memory_lost_) {
        steps.push_back(before_.state == State::paused ? home_->pause(before_.vm) : home_->resume(before_.vm));
    }
    // One that is stranded may be running again by now.
    if (!before_.resident() && !before_.vm.empty() && !before_.stranded)
        steps.push_back(fleet_.stop(home_, before_.vm));
    std::optional<Error> error = co_await attempt(all_of(std::move(steps)));
    if (error) log::warn(std::string("undoing it: ") + error->what());
    co_return error;
}

Task<> Execution::discard_replaced() {
    const ScopeExit phase = operation_.finished() ? ScopeExit() : timeline_.time("clean_up");
    if (next_.vm != before_.vm && home_) co_await fleet_.destroy(home_, before_.vm);
    if (next_.saved != before_.saved) obsolete_snapshots_.push_back(before_.saved);
    for (const SnapshotId& snapshot : obsolete_snapshots_) co_await fleet_.remove_snapshot(snapshot);
    for (const auto& [vm, place] : made_vms_) {
        if (!next_.saved.empty() && result_.children.empty()) co_await fleet_.destroy(place, vm);
    }
}

}  // namespace berth::control
