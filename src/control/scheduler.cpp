#include "control/scheduler.hpp"

#include "store/cluster_queries.hpp"

namespace berth::control {
namespace {

/// Queues what is due for the sandbox. `worked_at` is when its workload last ran.
void act_on(store::Sql& sql, Sandbox& sandbox, Timestamp worked_at, bool has_nowhere_to_go) {
    const Timestamp time = now();
    const std::optional<DueAction> idle = sandbox.next_action(time);
    const bool idle_due = idle && idle->at <= time;
    const bool snapshot_due = sandbox.next_snapshot_at().value_or(time + 1) <= time;
    if (!idle_due && !snapshot_due && (!sandbox.displaced || sandbox.retry_at > time)) return;

    // The end of any operation clears this, so the sandbox is looked at again then.
    sandbox.retry_at = time + 30s;
    if (!store::unfinished_operations(sql, sandbox.id).empty()) return;
    if (idle_due) {
        enqueue(sql, sandbox, idle->action, {.automatic = true});
    } else if (has_nowhere_to_go) {
        sandbox.retry_at = time + 2s;
    } else if (sandbox.displaced) {
        enqueue(sql, sandbox, Action::wake, {.automatic = true, .moving = true});
    } else if (worked_at > std::exchange(sandbox.scheduled_snapshot_at, time)) {
        enqueue(sql, sandbox, Action::snapshot, {.type = sandbox.spec.schedule.type, .automatic = true});
    } else {
        sandbox.retry_at = 0;
    }
}

Task<> ask_busy(Site site, VmId vm, worker::Worker::Busy& busy) { busy = co_await site->last_busy(std::move(vm)); }

std::string use_of(const SandboxId& id) { return "use " + id.str(); }

Task<> claim_use(Claims& claims, SandboxId id, std::map<SandboxId, ScopeExit>& claimed) {
    ScopeExit claim = co_await claims.share(use_of(id));
    claimed[id] = std::move(claim);
}

}  // namespace

Scheduler::Scheduler(Context& context, Operations& operations) : context_(context), operations_(operations) {
    operations_.set_activity_source([this](Sandbox& sandbox) { bring_up_to_date(sandbox); });
}

void Scheduler::start() {
    context_.background.spawn("schedule automatic actions", keep_schedule());
    context_.background.spawn("store activity", keep_activity());
    context_.background.spawn("purge old rows", keep_tidy());
}

void Scheduler::touch(const SandboxId& id, Activity activity) { unstored_[id].note(activity, now()); }

ScopeExit Scheduler::hold(const SandboxId& id) {
    touch(id, Activity::command);
    ++holds_[id];
    return ScopeExit([this, id] {
        touch(id, Activity::command);
        if (--holds_[id] == 0) holds_.erase(id);
    });
}

void Scheduler::bring_up_to_date(Sandbox& sandbox) const {
    if (const auto found = unstored_.find(sandbox.id); found != unstored_.end()) sandbox.activity.merge(found->second);
    if (holds_.contains(sandbox.id)) sandbox.activity.note(Activity::command, now());
}

Task<> Scheduler::store_activity() {
    if (unstored_.empty()) co_return;
    const std::map<SandboxId, LastActivity> batch = unstored_;
    co_await context_.database.write(
        [&](store::Sql& sql) {
            for (const auto& [id, activity] : batch) {
                std::optional<Sandbox> sandbox = store::find_sandbox(sql, id);
                if (!sandbox) continue;
                sandbox->activity.merge(activity);
                store::put(sql, *sandbox);
            }
        },
        store::Commit::relaxed);
    std::erase_if(unstored_, [&](const auto& entry) {
        return batch.contains(entry.first) && batch.at(entry.first) == entry.second;
    });
}

/// So that no other replica takes a long command for idleness.
Task<> Scheduler::share_holds() {
    std::erase_if(claimed_,
                  [&](const auto& entry) { return !holds_.contains(entry.first) && !unstored_.contains(entry.first); });
    std::vector<Task<>> steps;
    for (const auto& [id, count] : holds_) {
        if (!claimed_.contains(id)) steps.push_back(claim_use(context_.claims, id, claimed_));
    }
    co_await all_of(std::move(steps));
}

Task<> Scheduler::keep_activity() {
    for (std::int64_t round = 1; context_.phase < Phase::detached; ++round) {
        co_await sleep_for(500ms);
        // So that a long command does not look idle to the next server.
        for (const auto& [id, count] : holds_) {
            if (round % 20 == 0) touch(id, Activity::command);
        }
        co_await logged(store_activity());
        if (context_.claims.shared()) co_await logged(share_holds());
    }
}

Task<> Scheduler::keep_tidy() {
    while (context_.phase < Phase::draining) {
        const auto purge = [](store::Sql& sql) { store::purge_expired(sql, now()); };
        co_await logged(context_.database.write(purge, store::Commit::relaxed));
        co_await sleep_for(10min);
    }
}

Task<> Scheduler::keep_schedule() {
    while (context_.phase < Phase::draining) {
        context_.newly_due.reset();
        std::optional<Timestamp> next = now() + 1s;
        if (context_.phase == Phase::ready) co_await logged(run_due(next));
        // Looks again every minute at least, in case the wall clock was set.
        const Timestamp until = std::min(next.value_or(now() + 1min), now() + 1min);
        co_await context_.schedule_changed.wait_until([&] { return context_.newly_due.value_or(until) < until; },
                                                      after(std::chrono::microseconds(until - now())));
    }
}

Task<> Scheduler::run_due(std::optional<Timestamp>& next) {
    // What another replica has seen takes a moment to reach the store.
    const Millis lag = context_.claims.shared() ? 1s : 0s;
    std::vector<Task<>> visits;
    for (Sandbox& sandbox :
         co_await context_.database.read([&](store::Sql& sql) { return store::due_sandboxes(sql, now() - lag); })) {
        visits.push_back(consider(std::move(sandbox)));
    }
    co_await all_of(std::move(visits));
    next = (co_await context_.database.read(store::earliest_due)).transform([&](Timestamp due) { return due + lag; });
}

Task<> Scheduler::consider(Sandbox seen) {
    worker::Worker::Busy busy;
    if (seen.resident() && (seen.spec.idle.watches_guest() || seen.next_snapshot_at().value_or(now() + 1s) <= now())) {
        const std::optional<Error> error = co_await attempt(ask_busy(context_.fleet.site_of(seen), seen.vm, busy));
        if (error && will_pass(*error)) busy = {now(), now()};
    }
    const bool has_nowhere_to_go = seen.displaced && !context_.fleet.has_worker();
    seen.activity.note(Activity::guest, busy.busy_at);
    bring_up_to_date(seen);
    co_await context_.database.write(
        [&](store::Sql& sql) {
            std::optional<Sandbox> sandbox = store::find_sandbox(sql, seen.id);
            if (!sandbox) return;
            sandbox->activity.merge(seen.activity);
            if (context_.claims.shared() && store::is_claimed(sql, use_of(seen.id)))
                sandbox->activity.note(Activity::command, now());
            act_on(sql, *sandbox, sandbox->vm == seen.vm ? busy.worked_at : now(), has_nowhere_to_go);
            store::put(sql, *sandbox);
        },
        store::Commit::relaxed);
    operations_.kick(seen.id);
}

}  // namespace berth::control
