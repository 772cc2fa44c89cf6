#include "control/lifecycle/sandboxes.hpp"

#include "control/policy/effective_policy.hpp"
#include "control/storage/volume_locks.hpp"
#include "store/queries/egress_queries.hpp"
#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

constexpr std::size_t max_exposures = 256;

IdlePolicy default_idle_policy(store::Sql& sql, const Sandbox& sandbox) {
    return template_settings_of(sql, sandbox).idle.value_or(IdlePolicy::standard());
}

Restrictions restrictions_in(store::Sql& sql, const Caller& caller, const SnapshotId& id) {
    const Snapshot snapshot = store::get_snapshot(sql, caller, id);
    if (snapshot.restrictions) return *snapshot.restrictions;
    return store::find_sandbox(sql, snapshot.sandbox).value_or(Sandbox()).restrictions();
}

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

Task<> Sandboxes::inherit_snapshot(const Caller& caller, Sandbox& sandbox) {
    SandboxSpec& spec = sandbox.spec;
    const Snapshot source = co_await get_snapshot(caller, spec.snapshot);
    source.require_ready();
    sandbox.shape = spec.resources.over(source.shape);
    if (sandbox.shape.disk_mib != source.shape.disk_mib) {
        throw invalid_field("resources.disk_mib", "must be the snapshot's, " + std::to_string(source.shape.disk_mib));
    }
    if (source.type == SnapshotType::full && spec.restore_memory && sandbox.shape != source.shape) {
        throw invalid_field(
            "resources", "must be the snapshot's, unless only its disk is used (restore_memory false, or --disk-only)");
    }
    if (source.type == SnapshotType::full && spec.restore_memory && (source.has_volumes || !spec.mounts.empty())) {
        throw Error(Code::conflict,
                    "a snapshot's memory cannot go with volumes to a new sandbox: use only its disk (restore_memory "
                    "false, or --disk-only)",
                    Reason::volume_in_use);
    }
    sandbox.config = source.config;
    spec.template_ref = source.template_ref;
    spec.env.insert(source.env.begin(), source.env.end());
    sandbox.template_digest = source.template_digest;
    sandbox.parent = source.sandbox;
}

Task<> Sandboxes::inherit_template(Sandbox& sandbox) {
    const Release release = co_await releases_.find({sandbox.org}, sandbox.spec.template_ref);
    if (release.disk.empty()) co_return;
    sandbox.shape = sandbox.spec.resources.over(release.shape);
    sandbox.template_digest = release.digest;
}

Task<Accepted> Sandboxes::create(Caller caller, SandboxSpec spec, NetworkPatch network, store::Idempotency key) {
    context_.phase.require_open();
    caller.require_scope(spec.network.scope);
    const Shape shape = spec.resources.over({});
    Sandbox sandbox{
        .id = SandboxId::generate(context_.ids), .org = caller.org, .spec = std::move(spec), .shape = shape};

    // A refusal waits until the key has been looked up, since a repeated request must get its first answer.
    std::optional<Error> refusal;
    try {
        limits_.check(sandbox.spec.resources);
        if (!sandbox.spec.snapshot.empty()) co_await inherit_snapshot(caller, sandbox);
        // An unknown template fails the operation, not the request.
        if (sandbox.spec.snapshot.empty()) co_await unless_refused(inherit_template(sandbox));
        for (const VolumeMount& mount : sandbox.spec.mounts) {
            if (mount.volume.empty()) limits_.check_volume(mount.size_mib);
            if (!mount.volume.empty() && !sandbox.spec.keeps_volume) co_await volumes_.vacate(caller, mount.volume);
        }
        operations_.promise(sandbox.id, fleet_.promise({.shape = sandbox.shape,
                                                        .runtime = sandbox.spec.runtime,
                                                        .strict_runtime = limits_.strict_runtime}));
    } catch (const Error& error) {
        refusal = error;
    }

    ScopeExit withdraw([&] { operations_.withdraw_promise(sandbox.id); });
    const Accepted accepted = co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, caller, key)) return decode<Accepted>(*earlier);
        if (refusal) throw Error(*refusal);
        sandbox.spec.network = settle_network(sql, caller, sandbox, network);
        if (!sandbox.spec.snapshot.empty()) {
            const Restrictions source = restrictions_in(sql, caller, sandbox.spec.snapshot);
            NetworkPolicy& policy = sandbox.spec.network.policy;
            if (!network.policy) policy = stricter_of(source.policy, policy);
            sandbox.exposures = source.exposures;
        }
        if (sandbox.spec.network != NetworkSpec()) audit_policy(sql, sandbox, caller.key_id);
        if (!sandbox.spec.own_idle_policy) sandbox.spec.idle = default_idle_policy(sql, sandbox);
        take_volumes(sql, caller, sandbox);
        store::require_quota(sql, caller.org, sandbox.charge());
        sandbox.created_at = sandbox.updated_at = context_.clock.now();
        sandbox.activity.note(Activity::command, sandbox.created_at);
        store::put(sql, sandbox);
        store::put_metadata(sql, sandbox);
        const OperationInput input{
            .snapshot = sandbox.spec.snapshot, .restore_memory = sandbox.spec.restore_memory, .cause = caller.cause};
        Accepted fresh{enqueue(sql, sandbox, Action::create, input).id, sandbox.id};
        store::remember(sql, caller, key, encode(fresh));
        return fresh;
    });
    if (accepted.sandbox == sandbox.id) withdraw.dismiss();
    co_return accepted;
}

Task<> Sandboxes::check_fork(Caller caller, SandboxId id, std::int64_t count) {
    const Sandbox sandbox = co_await get(std::move(caller), std::move(id));
    if (any_writable(sandbox.spec.mounts))
        throw Error(Code::conflict, "cannot fork a sandbox that writes to a volume, since a volume has one writer",
                    Reason::volume_in_use);
    fleet_.require_room({sandbox.shape}, count);
}

Task<Accepted> Sandboxes::submit(Caller caller, SandboxId id, Action action, OperationInput input,
                                 store::Idempotency key) {
    context_.phase.require_open();
    limits_.check(input.patch.resources);
    std::optional<Error> refusal;
    if (action == Action::fork) refusal = co_await attempt(check_fork(caller, id, input.count));
    co_return co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, caller, key)) return decode<Accepted>(*earlier);
        if (refusal) throw Error(*refusal);
        const Sandbox sandbox = store::get_sandbox(sql, caller, id);
        if (action == Action::fork) store::require_quota(sql, caller.org, Charge().plus(sandbox.charge(), input.count));
        if (input.patch.network) settle_network(sql, caller, sandbox, *input.patch.network);
        if (input.patch.inherit_idle) input.patch.idle = default_idle_policy(sql, sandbox);
        input.actor = caller.key_id;
        input.cause = caller.cause;
        const Operation operation = enqueue(sql, sandbox, action, input);
        Accepted fresh{operation.id, id, operation.input.snapshot};
        store::remember(sql, caller, key, encode(fresh));
        return fresh;
    });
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
                                   store::Idempotency key) {
    const Accepted accepted = co_await submit(caller, std::move(id), action, std::move(input), std::move(key));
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

Task<Restrictions> Sandboxes::restrictions_of(Caller caller, SnapshotId id) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return restrictions_in(sql, caller, id); });
}

Task<store::Page<Snapshot>> Sandboxes::list_snapshots(Caller caller, SandboxId only, store::PageRequest page) {
    co_return co_await context_.database.read(
        [&](store::Sql& sql) { return store::list_snapshots(sql, caller, only, page); });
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
