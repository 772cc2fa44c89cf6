#include "control/lifecycle/scheduler.hpp"

#include "base/log.hpp"
#include "control/execution/queue.hpp"

namespace berth::control {
namespace {

/// Each waits for its own guest, so a slow guest holds up no other sandbox until this many are slow.
constexpr std::size_t max_visits = 1024;
constexpr std::size_t visits_per_read = 128;

/// Deadlines that fall this close together share a read of the schedule.
constexpr auto read_interval = 25ms;

bool is_due(std::optional<Timestamp> deadline, Timestamp time) { return deadline && *deadline <= time; }

/// Queues what is due for the sandbox. `worked_at` is when its workload last ran.
void act_on(store::Sql& sql, Sandbox& sandbox, Timestamp worked_at, bool has_nowhere_to_go) {
    const Timestamp time = sql.now();
    const std::optional<DueAction> idle = sandbox.next_action(time);
    const bool idle_due = idle && idle->at <= time;
    const bool snapshot_due = is_due(sandbox.next_snapshot_at(), time);
    if (!idle_due && !snapshot_due && (!sandbox.is_moving() || sandbox.retry_at > time)) return;

    // The end of any operation clears `retry_at`, so the sandbox is looked at again then.
    sandbox.retry_at = time + 30s;
    if (!store::unfinished_operations(sql, sandbox.id).empty()) return;
    if (idle_due) {
        enqueue(sql, sandbox, idle->action, {.automatic = true});
    } else if (has_nowhere_to_go) {
        sandbox.retry_at = time + 2s;
    } else if (sandbox.is_moving()) {
        enqueue(sql, sandbox, Action::wake, {.automatic = true, .moving = true});
    } else if (worked_at > std::exchange(sandbox.scheduled_snapshot_at, time)) {
        enqueue(sql, sandbox, Action::snapshot, {.type = sandbox.spec.schedule.type, .automatic = true});
    } else {
        sandbox.retry_at = 0;
    }
}

Task<> ask_busy(WorkerRef worker, VmId vm, worker::Worker::Busy& busy) {
    busy = co_await worker->last_busy(std::move(vm));
}

}  // namespace

void Scheduler::start() {
    context_.tasks.spawn("schedule automatic actions", keep_schedule());
    context_.tasks.spawn("purge old rows", keep_tidy());
}

void Scheduler::note_due(Timestamp time) {
    if (time >= newly_due_.value_or(time + 1)) return;
    newly_due_ = time;
    schedule_changed_.notify_all();
}

Task<> Scheduler::keep_tidy() {
    for (;;) {
        bool more = false;
        co_await logged(context_.database.write([&](store::Sql& sql) { more = store::purge_expired(sql, sql.now()); },
                                                store::Commit::relaxed));
        co_await sleep_for(more ? Millis(100) : 10min);
    }
}

Task<> Scheduler::keep_schedule() {
    const TimeSource& clock = context_.clock;
    while (context_.phase.get() < Phase::draining) {
        newly_due_.reset();
        Timestamp next = clock.now() + 1s;
        if (context_.phase.get() == Phase::ready) co_await logged(start_visits(next));
        if (!visiting_.empty()) co_await sleep_for(read_interval);
        co_await schedule_changed_.wait_until([&] { return newly_due_.value_or(next) < next; },
                                              clock.after(std::chrono::microseconds(next - clock.now())));
    }
}

/// Sets `next` to when it has to look again.
Task<> Scheduler::start_visits(Timestamp& next) {
    // The activity that another replica has seen takes a moment to reach the store.
    const Millis lag = context_.capabilities.peers ? 1s : 0s;
    const auto limit = static_cast<std::int64_t>(visiting_.size() + visits_per_read);
    const std::vector<store::DueSandbox> first =
        co_await context_.database.read([&](store::Sql& sql) { return store::next_due_sandboxes(sql, limit); });
    const Timestamp time = context_.clock.now();
    // It looks every minute at least, in case the wall clock was set. The end of a visit wakes it too.
    next = time + 1min;
    for (const store::DueSandbox& due : first) {
        if (visiting_.contains(due.id)) continue;
        if (due.at + lag > time) next = std::min(next, due.at + lag);
        if (due.at + lag > time || visiting_.size() >= max_visits) co_return;
        visiting_.insert(due.id);
        context_.tasks.spawn("visit " + due.id.str(), visit(due.id));
    }
    if (std::ssize(first) == limit) next = time;
}

Task<> Scheduler::visit(SandboxId id) {
    if (const std::optional<Error> error = co_await attempt(consider(id))) {
        log::error(id.str() + ": " + error->what());
        co_await sleep_for(1s);
    }
    visiting_.erase(id);
    note_due(context_.clock.now());
}

Task<> Scheduler::consider(SandboxId id) {
    const TimeSource& clock = context_.clock;
    std::optional<Sandbox> seen =
        co_await context_.database.read([&](store::Sql& sql) { return store::find_sandbox(sql, id); });
    if (!seen) co_return;
    worker::Worker::Busy busy;
    if (seen->resident() && (seen->spec.idle.watches_guest() || is_due(seen->next_snapshot_at(), clock.now()))) {
        const std::optional<Error> error = co_await attempt(ask_busy(fleet_.worker_of(*seen), seen->vm, busy));
        if (error && is_transient(*error)) busy = {clock.now(), clock.now()};
    }
    const bool only_snapshots =
        busy.worked_at > seen->scheduled_snapshot_at && !is_due(seen->expires_at(), clock.now());
    const ScopeExit turn = co_await (only_snapshots ? snapshotting_ : writing_).acquire();
    // The next visit asks the guest anew.
    if (only_snapshots && is_due(seen->expires_at(), clock.now())) co_return;
    const bool has_nowhere_to_go = seen->is_moving() && !fleet_.has_worker();
    seen->activity.note(Activity::guest, busy.busy_at);
    activity_.bring_up_to_date(*seen);
    co_await context_.database.write(
        [&](store::Sql& sql) {
            std::optional<Sandbox> sandbox = store::find_sandbox(sql, id);
            if (!sandbox) return;
            sandbox->activity.merge(seen->activity);
            if (is_due(sandbox->expires_at(), sql.now()) && activity_.is_held(sql, id))
                sandbox->activity.note(Activity::command, sql.now());
            act_on(sql, *sandbox, sandbox->vm == seen->vm ? busy.worked_at : sql.now(), has_nowhere_to_go);
            store::put(sql, *sandbox, store::Changed::timers);
        },
        store::Commit::relaxed);
}

}  // namespace berth::control
