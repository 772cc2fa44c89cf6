#include "control/lifecycle/sandboxes.hpp"

#include "store/queries/egress_queries.hpp"
#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

constexpr std::size_t max_exposures = 256;

}  // namespace

Task<Stats> Sandboxes::stats(Caller caller, SandboxId id) {
    const Sandbox sandbox = co_await get(std::move(caller), id);
    if (!sandbox.resident()) throw not_running(id, sandbox.displayed());
    co_return co_await fleet_.worker_of(sandbox)->stats(sandbox.vm);
}

Task<ConsoleTail> Sandboxes::console(Caller caller, SandboxId id) {
    const Sandbox sandbox = co_await get(std::move(caller), id);
    if (!sandbox.resident() && sandbox.state != State::failed) throw not_running(id, sandbox.displayed());
    if (sandbox.vm.empty() || sandbox.before_node_lost) co_return ConsoleTail();
    co_return co_await fleet_.worker_of(sandbox)->console(sandbox.vm);
}

Task<std::vector<StateChange>> Sandboxes::changes(Caller caller, store::ChangeFilter filter) {
    co_return co_await context_.database.read(
        [&](store::Sql& sql) { return store::list_changes(sql, caller, filter); });
}

Task<Timeout> Sandboxes::set_timeout(Caller caller, SandboxId id, Millis idle, store::Idempotency key) {
    co_return co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, caller, key)) return decode<Timeout>(*earlier);
        Sandbox sandbox = store::get_sandbox(sql, caller, id);
        if (!sandbox.spec.idle.sole_timeout()) {
            throw Error(Code::failed_precondition,
                        "the sandbox's auto_lifecycle is not a single access_idle stage: PATCH it instead");
        }
        sandbox.spec.idle.stages[0].at = idle;
        sandbox.updated_at = context_.clock.now();
        sandbox.activity.note(Activity::access, sandbox.updated_at);
        store::put(sql, sandbox);
        const Timeout fresh{idle, sandbox.expires_at()};
        store::remember(sql, caller, key, encode(fresh));
        return fresh;
    });
}

Task<Operation> Sandboxes::perform(Caller caller, SandboxId id, Action action, OperationInput input,
                                   store::Idempotency key, Patience patience) {
    const Accepted accepted =
        co_await submit(caller, std::move(id), action, std::move(input), std::move(key), std::move(patience));
    co_return co_await operations_.succeed(std::move(caller), accepted.operation);
}

Task<Sandbox> Sandboxes::change_lifetime(Caller caller, SandboxId id,
                                         std::function<void(std::optional<Lifetime>&)> change) {
    co_return co_await context_.database.write([&](store::Sql& sql) {
        Sandbox sandbox = store::get_sandbox(sql, caller, id);
        change(sandbox.spec.lifetime);
        sandbox.updated_at = context_.clock.now();
        store::put(sql, sandbox);
        return sandbox;
    });
}

Task<std::vector<Operation>> Sandboxes::history(Caller caller, SandboxId id, std::int64_t limit) {
    co_return co_await context_.database.read(
        [&](store::Sql& sql) { return store::latest_operations(sql, caller, id, limit); });
}

Task<Sandbox> Sandboxes::get(Caller caller, SandboxId id) {
    Sandbox sandbox =
        co_await context_.database.read([&](store::Sql& sql) { return store::get_sandbox(sql, caller, id); });
    bring_up_to_date(sandbox);
    co_return sandbox;
}

Task<store::Page<Sandbox>> Sandboxes::list(Caller caller, store::SandboxFilter filter, store::PageRequest page) {
    store::Page<Sandbox> found = co_await context_.database.read(
        [&](store::Sql& sql) { return store::list_sandboxes(sql, caller, filter, page); });
    for (Sandbox& sandbox : found.items) bring_up_to_date(sandbox);
    co_return found;
}

Task<store::Page<Sandbox>> Sandboxes::list_of_all_orgs(Caller caller, store::PageRequest page) {
    caller.require_role(Role::host_operator);
    store::Page<Sandbox> found =
        co_await context_.database.read([&](store::Sql& sql) { return store::sandboxes_of_all_orgs(sql, page); });
    for (Sandbox& sandbox : found.items) bring_up_to_date(sandbox);
    co_return found;
}

Task<> Sandboxes::remove_from_any_org(Caller caller, SandboxId id, bool kill_first) {
    caller.require_role(Role::host_operator);
    Caller owner = caller;
    const bool has_vm = co_await context_.database.write([&](store::Sql& sql) {
        const std::optional<Sandbox> sandbox = store::find_sandbox(sql, id);
        if (!sandbox) throw Error(Code::not_found, "there is no sandbox " + id.str());
        owner.org = sandbox->org;
        for (const std::string& log : std::set{owner.org, caller.org})
            store::append_audit(sql, log, log == owner.org ? sandbox->spec.network.scope : "/",
                                {.kind = AuditKind::access_changed,
                                 .rule = "sandbox " + id.str(),
                                 .reason = "an operator has asked to delete it",
                                 .sandbox = id,
                                 .actor = caller.key_id});
        return sandbox->resident() || sandbox->state == State::suspended;
    });
    if (kill_first && has_vm) co_await perform(owner, id, Action::kill);
    co_await perform(owner, id, Action::remove);
}

void Sandboxes::bring_up_to_date(Sandbox& sandbox) const {
    activity_.bring_up_to_date(sandbox);
    sandbox.stalled = sandbox.resident() && fleet_.is_stalled(sandbox.placement.node_id, sandbox.vm);
}

Task<Exposure> Sandboxes::expose(Caller caller, SandboxId id, Exposure exposure, store::Idempotency key) {
    co_return co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, caller, key)) return decode<Exposure>(*earlier);
        Sandbox sandbox = store::get_sandbox(sql, caller, id);
        std::vector<Exposure>& all = sandbox.exposures;
        const auto old = std::ranges::find(all, exposure.port, &Exposure::port);
        exposure.updated_at = context_.clock.now();
        exposure.created_at = old == all.end() ? exposure.updated_at : old->created_at;
        (old == all.end() ? all.emplace_back() : *old) = exposure;
        if (all.size() > max_exposures)
            throw Error(Code::conflict,
                        "the sandbox has settings for " + std::to_string(max_exposures) + " ports already");
        store::put(sql, sandbox);
        store::remember(sql, caller, key, encode(exposure));
        return exposure;
    });
}

Task<std::optional<Sandbox>> Sandboxes::find(SandboxId id) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return store::find_sandbox(sql, id); });
}

Task<Snapshot> Sandboxes::get_snapshot(Caller caller, SnapshotId id) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return store::get_snapshot(sql, caller, id); });
}

Task<store::Page<Snapshot>> Sandboxes::list_snapshots(Caller caller, store::SnapshotFilter filter,
                                                      store::PageRequest page) {
    co_return co_await context_.database.read(
        [&](store::Sql& sql) { return store::list_snapshots(sql, caller, filter, page); });
}

Task<Snapshot> Sandboxes::label_snapshot(Caller caller, SnapshotId id, std::optional<std::string> label) {
    co_return co_await context_.database.write([&](store::Sql& sql) {
        Snapshot snapshot = store::get_snapshot(sql, caller, id);
        const Charge before = snapshot.charge();
        snapshot.was_labelled = snapshot.was_labelled || snapshot.label;
        snapshot.label = label;
        store::require_quota(sql, caller.org, snapshot.charge().beyond(before));
        store::put(sql, snapshot);
        return snapshot;
    });
}

Task<> Sandboxes::delete_snapshot(Caller caller, SnapshotId id) {
    co_await context_.database.write([&](store::Sql& sql) {
        store::get_snapshot(sql, caller, id);
        if (store::snapshot_in_use(sql, id)) {
            throw Error(Code::conflict,
                        "an operation is taking snapshot " + id.str() + " or starting from it: wait for that to end");
        }
        store::erase_snapshot(sql, id);
    });
    co_await fleet_.remove_snapshot(id);
}

}  // namespace berth::control
