#include "control/lifecycle/operations.hpp"

#include "base/log.hpp"
#include "control/fleet/capacity_queue.hpp"

namespace berth::control {
namespace {

/// A worker that has been out of reach for this long is neither back nor lost.
constexpr auto rerun_time = 15min;

/// Whether this is an idle action that is no longer due. One that a crash cut short has to be completed regardless.
bool overtaken_by_use(const Job& job, Timestamp time) {
    const Operation& operation = job.operation;
    const bool first_attempt = !operation.was_requeued();
    if (operation.input.for_memory) return first_attempt && job.sandbox.activity.access >= operation.created_at;
    if (operation.input.moving) return operation.action == Action::wake && !job.sandbox.evicted;
    const bool for_idleness =
        operation.input.automatic && operation.action != Action::snapshot && operation.action != Action::update;
    if (!for_idleness || !first_attempt) return false;
    const std::optional<DueAction> due = job.sandbox.next_action(time);
    if (!due || due->at > time) return true;
    const bool before_delete = operation.action == Action::stop && due->action == Action::remove;
    return due->action != operation.action && !before_delete;
}

/// A claim need not be durable, since the operation would simply run again. The end of one has to be: a client acts on
/// it.
struct EndsAnOperation : std::exception {};

std::string lane_of(const SandboxId& id) { return "lane " + id.str(); }

void note_death(store::Sql& sql, const SandboxId& id, const std::map<VmId, Operations::Death>& deaths) {
    std::optional<Sandbox> sandbox = deaths.empty() ? std::nullopt : store::find_sandbox(sql, id);
    if (!sandbox || !sandbox->resident() || !deaths.contains(sandbox->vm)) return;
    const Operations::Death& death = deaths.at(sandbox->vm);
    if (death.generation != sandbox->generation) return;
    sandbox->lose_memory(death.state, death.why, sql.now());
    store::put(sql, *sandbox);
}

}  // namespace

Task<> Operations::note_end(const Operation& operation, const Timeline& timeline) {
    promised_.erase(operation.id);
    context_.changes.receive(room_topic);
    services_.metrics.count(operation, timeline);
    const log::Fields fields{{"sandbox_id", operation.sandbox.str()},
                             {"operation_id", operation.id.str()},
                             {"request_id", operation.input.cause.request_id},
                             {"trace_id", tracer_.add(operation, timeline)},
                             {"millis", std::to_string((operation.updated_at - operation.created_at) / 1000)}};
    const std::string verb = verb_of(operation.action);
    operation.failure ? log::warn(verb + " failed: " + operation.failure->message, fields)
                      : log::info(verb + " succeeded", fields);
    // An earlier run may have taken it on a worker that this run has not reached.
    if (operation.failure && takes_snapshot(operation.action))
        co_await services_.fleet.remove_snapshot(operation.input.snapshot);
}

ScopeExit Operations::promise(const SandboxId& id, const OperationId& operation, Reservation room) {
    promised_[operation] = {id, std::move(room)};
    return ScopeExit([this, operation] {
        if (promised_.contains(operation) && !promised_.at(operation).confirmed) promised_.erase(operation);
    });
}

void Operations::confirm_promise(const OperationId& operation) {
    const auto found = promised_.find(operation);
    if (found != promised_.end()) found->second.confirmed = lanes_.contains(found->second.sandbox);
}

void Operations::kick(const SandboxId& id) {
    if (lanes_.insert_or_assign(id, true).second) context_.tasks.spawn("operations of " + id.str(), run_lane(id));
}

Task<> Operations::kick_all() {
    for (const SandboxId& id : co_await context_.database.read(store::sandboxes_with_work)) kick(id);
}

void Operations::report_death(const SandboxId& id, Death death) {
    log::warn("a sandbox has failed: " + death.why, {{"sandbox_id", id.str()}});
    const VmId vm = death.vm;
    deaths_[id][vm] = std::move(death);
    kick(id);
}

/// Another replica may be able to reach the worker that this one cannot.
Task<> Operations::offer_to_peers(SandboxId id) {
    if (!context_.capabilities.peers) co_return;
    co_await context_.database.write([&](store::Sql& sql) { claims_.drop_row(sql, lane_of(id)); });
    context_.changes.tell_others(std::string(work_topic) + id.str());
}

Task<> Operations::run_lane(SandboxId id) {
    const ScopeExit end([&] {
        lanes_.erase(id);
        std::erase_if(promised_,
                      [&](const auto& entry) { return entry.second.sandbox == id && entry.second.confirmed; });
        lane_ended_.notify_all();
    });
    co_await context_.phase.await_start(never);
    // What is still queued at a shutdown runs after the next start.
    while (context_.phase.get() < Phase::draining && std::exchange(lanes_.at(id), false)) {
        if (const std::optional<Error> error = co_await attempt(run_next(id))) {
            log::error("operations of " + id.str() + " will be retried: " + error->what());
            lanes_.at(id) = true;
            co_await attempt(offer_to_peers(id));
            co_await sleep_for(1s);
        }
    }
}

Task<std::optional<Job>> Operations::claim(SandboxId id) {
    const Deaths deaths = deaths_.contains(id) ? deaths_.at(id) : Deaths();
    std::vector<Operation> queue;
    std::optional<Job> job;
    const auto try_claim = [&](store::Commit commit) {
        return context_.database.write(
            [&, commit](store::Sql& sql) {
                queue = store::unfinished_operations(sql, id);
                // The replica that has the lane looks again before it lets go.
                if ((!queue.empty() || !deaths.empty()) && !claims_.take_row(sql, lane_of(id))) return;
                note_death(sql, id, deaths);
                job = claim_next(sql, queue);
                if (commit == store::Commit::relaxed && std::ranges::any_of(queue, &Operation::finished))
                    throw EndsAnOperation();
                if (!job) claims_.drop_row(sql, lane_of(id));
            },
            commit);
    };
    bool must_be_durable = false;
    try {
        co_await try_claim(store::Commit::relaxed);
    } catch (const EndsAnOperation&) {
        must_be_durable = true;
        job.reset();
    }
    if (must_be_durable) co_await try_claim(store::Commit::durable);
    // If another replica has the lane, the worker reports the death again once that replica's job has ended.
    if (!deaths.empty()) {
        std::erase_if(deaths_[id], [&](const auto& death) { return deaths.contains(death.first); });
        if (deaths_[id].empty()) deaths_.erase(id);
    }
    for (const Operation& operation : queue) {
        if (operation.finished()) co_await note_end(operation, {context_.clock});
    }
    co_return job;
}

Task<> Operations::run_next(SandboxId id) {
    std::optional<Job> job = co_await claim(id);
    if (!job) co_return;
    lanes_.at(id) = true;
    const Timestamp time = context_.clock.now();
    activity_.bring_up_to_date(job->sandbox);
    if (overtaken_by_use(*job, time)) job->plan = {job->sandbox.state, std::nullopt, true};
    // The time for which no server ran does not count against an operation.
    running_since_ = running_since_.value_or(time);
    const Timestamp give_up_at = std::max(job->operation.started_at.value_or(0), *running_since_) + rerun_time;
    auto promised = promised_.extract(job->operation.id);
    const auto transition = std::make_shared<Transition>(std::move(*job), context_.clock);
    running_[transition->operation.id] = transition;
    const ScopeExit end([&] { running_.erase(transition->operation.id); });
    co_await execute(services_, *transition, promised ? std::move(promised.mapped().room) : Reservation(), give_up_at);
    co_await note_end(transition->operation, transition->timeline);
}

Task<bool> Operations::await_idle(Deadline deadline) {
    return lane_ended_.wait_until([this] { return lanes_.empty(); }, deadline);
}

Task<Operation> Operations::succeed(Caller caller, OperationId id) {
    Operation operation = co_await await(std::move(caller), id, context_.clock.after(15min));
    if (operation.failure) throw operation.failure->to_error();
    if (!operation.finished())
        throw Error(Code::service_unavailable, "the operation " + id.str() + " is still under way");
    co_return operation;
}

Task<Operation> Operations::await(Caller caller, OperationId id, Deadline deadline,
                                  std::function<bool(const Operation&)> satisfied) {
    const auto read = [&](store::Sql& sql) { return store::get_operation(sql, caller, id); };
    Operation operation = co_await context_.database.read(read);
    if (satisfied(operation) || context_.clock.has_passed(deadline)) co_return operation;
    Changes::Watch watch(context_.changes, operation.sandbox.str());
    // An operation that runs here needs no read, not even for its end.
    for (std::shared_ptr<const Transition> local;;) {
        if (!local || !local->operation.finished()) local = running_.contains(id) ? running_.at(id) : nullptr;
        operation = local ? local->operation : co_await context_.database.read(read);
        if (!local && running_.contains(id)) local = running_.at(id);
        if (satisfied(operation) || !co_await watch.wait(deadline)) co_return operation;
    }
}

}  // namespace berth::control
