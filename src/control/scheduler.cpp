#include "control/scheduler.hpp"

#include "base/log.hpp"

namespace berth::control {
namespace {

/// Queues what is due for the sandbox. `worked_at` is when its workload last ran.
void act_on(store::Sql& sql, Sandbox& sandbox, Timestamp worked_at) {
    const Timestamp time = now();
    const std::optional<DueAction> idle = sandbox.spec.idle.next(sandbox.state, sandbox.activity, time);
    const bool idle_due = idle && idle->at <= time;
    const bool snapshot_due = sandbox.next_snapshot_at().value_or(time + 1) <= time;
    if (!idle_due && !snapshot_due) return;

    // The end of any operation clears this, so the sandbox is looked at again then.
    sandbox.retry_at = time + 30s;
    if (!store::unfinished_operations(sql, sandbox.id).empty()) return;
    if (idle_due) {
        enqueue(sql, sandbox, idle->action, {.automatic = true});
    } else if (worked_at > std::exchange(sandbox.scheduled_snapshot_at, time)) {
        enqueue(sql, sandbox, Action::snapshot, {.type = sandbox.spec.schedule.type, .automatic = true});
    } else {
        sandbox.retry_at = 0;
    }
}

Task<> ask_busy(worker::Worker& worker, VmId vm, worker::Worker::Busy& busy) {
    busy = co_await worker.last_busy(std::move(vm));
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

Task<> Scheduler::keep_activity() {
    for (std::int64_t round = 1; context_.phase < Phase::detached; ++round) {
        co_await sleep_for(500ms);
        // So that a long command does not look idle to the next server.
        for (const auto& [id, count] : holds_) {
            if (round % 20 == 0) touch(id, Activity::command);
        }
        if (const auto error = co_await attempt(store_activity())) log::error(error->what());
    }
}

Task<> Scheduler::keep_tidy() {
    while (context_.phase < Phase::draining) {
        const auto purge = [](store::Sql& sql) { store::purge_expired(sql, now()); };
        if (const auto error = co_await attempt(context_.database.write(purge, store::Commit::relaxed)))
            log::error(error->what());
        co_await sleep_for(10min);
    }
}

Task<> Scheduler::keep_schedule() {
    while (context_.phase < Phase::draining) {
        context_.newly_due.reset();
        std::optional<Timestamp> next = now() + 1s;
        if (context_.phase == Phase::ready) {
            if (const auto error = co_await attempt(run_due(next))) log::error(error->what());
        }
        // Looks again every minute at least, in case the wall clock was set.
        const Timestamp until = std::min(next.value_or(now() + 1min), now() + 1min);
        co_await context_.schedule_changed.wait_until([&] { return context_.newly_due.value_or(until) < until; },
                                                      after(std::chrono::microseconds(until - now())));
    }
}

Task<> Scheduler::run_due(std::optional<Timestamp>& next) {
    std::vector<Task<>> visits;
    for (Sandbox& sandbox :
         co_await context_.database.read([](store::Sql& sql) { return store::due_sandboxes(sql, now()); })) {
        visits.push_back(consider(std::move(sandbox)));
    }
    co_await all_of(std::move(visits));
    next = co_await context_.database.read(store::earliest_due);
}

Task<> Scheduler::consider(Sandbox seen) {
    worker::Worker::Busy busy;
    if (seen.resident() && (seen.spec.idle.watches_guest() || seen.next_snapshot_at().value_or(now() + 1s) <= now())) {
        co_await attempt(ask_busy(context_.worker, seen.vm, busy));
    }
    seen.activity.note(Activity::guest, busy.busy_at);
    bring_up_to_date(seen);
    co_await context_.database.write(
        [&](store::Sql& sql) {
            std::optional<Sandbox> sandbox = store::find_sandbox(sql, seen.id);
            if (!sandbox) return;
            sandbox->activity.merge(seen.activity);
            act_on(sql, *sandbox, sandbox->vm == seen.vm ? busy.worked_at : now());
            store::put(sql, *sandbox);
        },
        store::Commit::relaxed);
    operations_.kick(seen.id);
}

}  // namespace berth::control
