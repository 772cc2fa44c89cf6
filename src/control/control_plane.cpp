#include "control/control_plane.hpp"

namespace berth::control {

namespace {

/// Nobody could use what `down` had suspended, so that time does not count towards deleting it.
void restart_clocks(store::Sql& sql) {
    for (Sandbox& sandbox : store::all_sandboxes(sql)) {
        if (sandbox.resident() || !sandbox.expires_at()) continue;
        const std::vector<Operation> last = store::latest_operations(sql, {sandbox.org}, sandbox.id, 1);
        if (last.empty() || !last[0].input.actor.empty() || last[0].input.automatic) continue;
        if (last[0].action != Action::suspend && last[0].action != Action::stop) continue;
        sandbox.activity.note(Activity::command, now());
        if (std::optional<Lifetime>& lifetime = sandbox.spec.lifetime) {
            lifetime->held = true;
            lifetime->resting_since = now();
        }
        store::put(sql, sandbox);
    }
}

}  // namespace

ControlPlane::ControlPlane(const Executor& executor, store::Database& database, Fleet& fleet, Options options)
    : context_{database, fleet, std::move(options), TaskGroup(executor)}, operations_(executor, {context_, pools_}) {}

Task<> ControlPlane::open(std::function<std::optional<std::string>(bool)> admin_key) {
    default_org_ = co_await tenants_.open(std::move(admin_key));
    co_await secrets_.open(default_org_);
    context_.vault.open([this](std::string_view purpose) { return secrets_.token_for(purpose); });
    co_await context_.fleet.open({context_, operations_, pools_, egress_, secrets_, builds_});
    co_await builds_.open();
}

Task<> ControlPlane::start() {
    co_await context_.fleet.start();
    if (!context_.claims.shared()) co_await context_.database.write(restart_clocks);
    co_await pools_.start(default_org_);
    co_await operations_.kick_all();
    if (context_.phase != Phase::starting) co_return;
    context_.enter(Phase::ready);
    scheduler_.start();
    egress_.start();
    builds_.start();
    context_.vault.start();
}

Task<std::optional<Failure>> ControlPlane::run_now(const Sandbox& sandbox, Action action) {
    const OperationId id =
        co_await context_.database.write([&](store::Sql& sql) { return enqueue(sql, sandbox, action).id; });
    operations_.kick(sandbox.id);
    co_return (co_await operations_.await({sandbox.org}, id, never)).failure;
}

Task<> ControlPlane::put_to_rest(Sandbox sandbox, bool force) {
    std::optional<Failure> failure = co_await run_now(sandbox, Action::suspend);
    // A sandbox that died meanwhile is at rest too.
    if (!failure || failure->reason == "invalid_state") co_return;
    if (force) failure = co_await run_now(sandbox, Action::stop);
    if (failure) throw Error(Code::conflict, "cannot suspend " + sandbox.id.str() + ": " + failure->message);
}

Task<std::int64_t> ControlPlane::suspend_all(bool force) {
    if (context_.claims.shared())
        throw Error(
            Code::conflict,
            "this is one replica of a cluster: end it with SIGTERM, and empty a worker with `berth node drain`");
    if (context_.phase != Phase::ready)
        throw Error(Code::service_unavailable, "the server is starting or shutting down");
    context_.enter(Phase::closing);
    ScopeExit reopen([this] {
        if (context_.phase == Phase::closing) context_.enter(Phase::ready);
    });
    // Requests that were let in a moment ago may yet start a VM, so this goes on until a round finds none.
    for (std::int64_t count = 0;;) {
        co_await context_.database.write([](store::Sql&) {}, store::Commit::relaxed);
        co_await operations_.join(never);
        std::vector<Task<>> steps;
        for (Sandbox& sandbox : co_await context_.database.read(store::all_sandboxes)) {
            if (sandbox.resident() && steps.size() < 8) steps.push_back(put_to_rest(std::move(sandbox), force));
        }
        if (context_.phase != Phase::closing)
            throw Error(Code::service_unavailable, "the server was told to stop meanwhile");
        if (steps.empty()) {
            reopen.dismiss();
            co_return count;
        }
        count += std::ssize(steps);
        co_await all_of(std::move(steps));
    }
}

Task<> ControlPlane::drain(Deadline deadline) {
    context_.enter(Phase::draining);
    co_await pools_.drain();
    co_await operations_.join(deadline);
}

Task<std::set<VmId>> ControlPlane::detach() {
    context_.enter(Phase::detached);
    co_await attempt(scheduler_.store_activity());
    co_await context_.tracer.flush(after(2s));
    co_return co_await context_.fleet.detach();
}

Task<std::string> ControlPlane::metrics_text(Caller caller) {
    if (caller.org != default_org_ || caller.scope != "/")
        throw Error(Code::forbidden, "the metrics need a key of the organization default, with the scope /");
    Census census{co_await context_.database.read(store::sandboxes_by_state)};
    census.nodes = co_await context_.fleet.nodes();
    for (const auto& [pool, counts] : pools_.counts()) {
        census.pooled.ready += counts.ready;
        census.pooled.warming += counts.warming;
    }
    co_return context_.metrics.text(std::move(census));
}

std::optional<std::string> ControlPlane::unready() const {
    if (context_.phase == Phase::ready) return std::nullopt;
    return context_.phase == Phase::starting ? context_.progress : "shutting down";
}

}  // namespace berth::control
