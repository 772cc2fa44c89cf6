#include "control/execution/committer.hpp"

#include "control/policy/effective_policy.hpp"

namespace berth::control {
namespace {

void follow_lifetime(const Transition& transition, Sandbox& sandbox, Timestamp time) {
    const Sandbox& before = transition.before;
    const Sandbox& next = transition.next;
    const OperationInput& input = transition.operation.input;
    const Action action = transition.operation.action;
    std::optional<Lifetime>& lifetime = sandbox.spec.lifetime;
    // Whoever wakes the sandbox through Berth's own API has given no timeout, and so has not asked for it to be
    // deleted.
    const bool woken = next.state == State::running && before.state != State::running && action != Action::create;
    if (woken && !input.actor.empty() && !input.term && lifetime && lifetime->action == Action::remove)
        sandbox.spec.drop_lifetime();
    const bool keeps_its_end =
        action == Action::wake &&
        (input.moving || (before.awaits_use && !input.term && lifetime && lifetime->ends_at > time));
    // Its owner, or its own timeout, has only now put it to rest.
    const bool comes_to_rest = before.evicted && !sandbox.evicted && next.state != State::running;
    if (lifetime && !keeps_its_end)
        lifetime->follow(comes_to_rest ? State::running : before.state, next.state, time,
                         !input.automatic && !input.moving);
}

}  // namespace

Sandbox Committer::require_current(store::Sql& sql) const {
    const Sandbox& before = transition_.before;
    staging_.require_current(sql);
    Sandbox sandbox = store::get_sandbox(sql, {before.org}, before.id);
    if (sandbox.state != before.state || sandbox.lineage != before.lineage)
        throw Error(Code::service_unavailable, "its worker was lost or has returned meanwhile", Reason::stale_epoch);
    return sandbox;
}

void Committer::apply(Sandbox& sandbox, Timestamp time) const {
    const Sandbox& before = transition_.before;
    const Sandbox& next = transition_.next;
    const OperationInput& input = transition_.operation.input;
    const Action action = transition_.operation.action;
    if (next.state != before.state || next.lineage != before.lineage) {
        sandbox.note.clear();
        sandbox.before_node_lost.reset();
        sandbox.unsynced = false;
    }
    if (next.state == State::running && (before.state != State::running || next.vm != before.vm)) {
        if (!input.moving) sandbox.activity.note(Activity::command, time);
        // Time at rest counts, so a sandbox that runs only in short spells is still snapshotted.
        if (sandbox.scheduled_snapshot_at == 0) sandbox.scheduled_snapshot_at = time;
    }
    if (next.state != State::suspended || action == Action::suspend || action == Action::rollback)
        sandbox.evicted = input.moving && action == Action::suspend && next.state == State::suspended &&
                          (before.state == State::running || before.evicted);
    sandbox.awaits_use = sandbox.evicted && before.awaits_use;
    if (input.for_memory && next.state == State::suspended)
        sandbox.note = "it was idle, and its host was short of memory";
    follow_lifetime(transition_, sandbox, time);
    if (next.saved != sandbox.saved) {
        sandbox.woke_from = next.saved.empty() ? sandbox.saved : SnapshotId();
        sandbox.waking.reset();
        if (!sandbox.woke_from.empty())
            sandbox.waking = {before.state == State::suspended ? SnapshotType::full : SnapshotType::disk, before.shape,
                              before.placement, time};
    }
    if (next.vm != sandbox.vm) sandbox.disk_lost = false;
    if (next.generation != sandbox.generation) sandbox.destination.clear();
    sandbox.state = next.state;
    sandbox.vm = next.vm;
    sandbox.saved = next.saved;
    sandbox.has_ancestors_identity = next.has_ancestors_identity;
    sandbox.shape = next.shape;
    sandbox.placement = next.placement;
    sandbox.template_digest = next.template_digest;
    sandbox.config = next.config;
    sandbox.generation = next.generation;
    sandbox.lineage = next.lineage;
    sandbox.booked.reset();
    sandbox.updated_at = time;
}

void Committer::apply_policy_after(store::Sql& sql, const Sandbox& sandbox) {
    policies_[sandbox.vm] = effective_policy_of(sql, sandbox);
}

Task<> Committer::commit(Then then, Mutation mutation) {
    co_await staging_.upload();
    ScopeExit phase = transition_.timeline.time("commit");
    Operation operation = transition_.operation;
    transition_.result.state = transition_.next.state;
    operation.result = transition_.result;
    // A client that hears of the commit would use the sandbox at once, so it hears only when the network is there.
    const ScopeExit announcement = context_.changes.defer(transition_.before.id.str());
    co_await context_.database.write([&](store::Sql& sql) {
        Sandbox sandbox = require_current(sql);
        apply(sandbox, sql.now());
        if (mutation) mutation(sql, sandbox);
        if (sandbox.resident() &&
            (sandbox.generation != transition_.before.generation || operation.input.patch.network))
            apply_policy_after(sql, sandbox);
        std::optional<Sandbox> kept;
        if (sandbox.state == State::deleted)
            store::erase_sandbox(sql, sandbox);
        else
            kept = std::move(sandbox);
        if (then == Then::finish) return conclude(sql, operation, std::nullopt, std::move(kept));
        if (kept) store::put(sql, *kept);
        store::put(sql, operation);
    });
    transition_.operation = std::move(operation);
    phase.run();
    if (!policies_.empty()) phase = transition_.timeline.time("network");
    std::vector<Task<>> steps;
    steps.reserve(policies_.size());
    for (auto& [vm, effective] : policies_)
        steps.push_back(staging_.worker_of(vm)->apply_policy(vm, std::move(effective)));
    co_await all_of(std::move(steps));
}

Task<> Committer::finish(std::optional<Error> failure) {
    const Sandbox& before = transition_.before;
    // Those who wait look at the transition's, which must change after the commit and before they are told.
    Operation operation = transition_.operation;
    const ScopeExit announcement = context_.changes.defer(before.id.str());
    co_await context_.database.write([&](store::Sql& sql) {
        if (failure && transition_.memory_lost) {
            Sandbox sandbox = store::get_sandbox(sql, {before.org}, before.id);
            // Only the upload of a stopped VM's disk has failed, and the worker still has that.
            const bool is_whole =
                transition_.next.state == State::stopped && failure->is(Reason::object_store_unavailable);
            if (!sandbox.before_node_lost)
                sandbox.lose_memory(is_whole ? State::stopped : State::failed, printable(failure->what(), 2000),
                                    sql.now());
            store::put(sql, sandbox);
        }
        conclude(sql, operation, failure);
    });
    transition_.operation = std::move(operation);
}

}  // namespace berth::control
