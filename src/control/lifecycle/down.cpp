#include "control/lifecycle/down.hpp"

#include "store/queries/cluster_queries.hpp"

namespace berth::control {
namespace {

bool was_put_down(store::Sql& sql, const Sandbox& sandbox) {
    const std::vector<Operation> last = store::latest_operations(sql, {sandbox.org}, sandbox.id, 1);
    return !last.empty() && last[0].input.actor.empty() && !last[0].input.automatic &&
           (last[0].action == Action::suspend || last[0].action == Action::stop);
}

Task<> restart_clock(Context& context, SandboxId id) {
    co_await context.database.write([&](store::Sql& sql) {
        std::optional<Sandbox> sandbox = store::find_sandbox(sql, id);
        if (!sandbox) return;
        sandbox->activity.note(Activity::command, sql.now());
        if (std::optional<Lifetime>& lifetime = sandbox->spec.lifetime) {
            lifetime->held = true;
            lifetime->resting_since = sql.now();
        }
        store::put(sql, *sandbox);
    });
}

Task<std::optional<Failure>> run_now(Context& context, Operations& operations, SandboxId id, Action action) {
    const std::optional<Operation> queued = co_await context.database.write([&](store::Sql& sql) {
        return store::find_sandbox(sql, id).transform(
            [&](const Sandbox& sandbox) { return enqueue(sql, sandbox, action); });
    });
    if (!queued) co_return std::nullopt;
    co_return (co_await operations.await({queued->org}, queued->id, never)).failure;
}

Task<> put_to_rest(Context& context, Operations& operations, SandboxId id, bool force) {
    std::optional<Failure> failure = co_await run_now(context, operations, id, Action::suspend);
    // A sandbox that died meanwhile is at rest too.
    if (!failure || failure->reason == Reason::invalid_state) co_return;
    if (force) failure = co_await run_now(context, operations, id, Action::stop);
    if (failure) throw Error(Code::conflict, "cannot suspend " + id.str() + ": " + failure->message);
}

}  // namespace

Task<> restart_clocks(Context& context) {
    std::vector<Sandbox> put_down = co_await context.database.read([](store::Sql& sql) {
        std::vector<Sandbox> resting = store::resting_sandboxes_with_deadlines(sql);
        std::erase_if(resting, [&](const Sandbox& sandbox) { return !was_put_down(sql, sandbox); });
        return resting;
    });
    std::vector<Task<>> steps;
    steps.reserve(put_down.size());
    for (const Sandbox& sandbox : put_down) steps.push_back(restart_clock(context, sandbox.id));
    co_await all_of(std::move(steps));
}

Task<std::int64_t> suspend_all(Context& context, Operations& operations, bool force, std::size_t at_once) {
    ServerPhase& phase = context.phase;
    if (context.capabilities.remote_workers)
        throw Error(
            Code::conflict,
            "this is one replica of a cluster: end it with SIGTERM, and empty a worker with `berth node drain`");
    if (phase.get() != Phase::ready) throw Error(Code::service_unavailable, "the server is starting or shutting down");
    phase.enter(Phase::closing);
    ScopeExit reopen([&] {
        if (phase.get() == Phase::closing) phase.enter(Phase::ready);
    });
    const auto own_vms = [](store::Sql& sql) { return store::vm_owners_on(sql, std::string(local_node)); };
    // Requests that were let in a moment ago may yet start a VM, so this goes on until a round finds none.
    for (std::int64_t count = 0;;) {
        co_await context.database.await_writes();
        co_await operations.await_idle(never);
        std::vector<Task<>> steps;
        for (const auto& [vm, owner] : co_await context.database.read(own_vms)) {
            if (owner.generation && steps.size() < at_once)
                steps.push_back(put_to_rest(context, operations, owner.sandbox, force));
        }
        if (phase.get() != Phase::closing)
            throw Error(Code::service_unavailable, "the server was told to stop meanwhile");
        if (steps.empty()) {
            reopen.dismiss();
            co_return count;
        }
        count += std::ssize(steps);
        co_await all_of(std::move(steps));
    }
}

}  // namespace berth::control
