// How `Sandboxes` accepts an operation: its checks, its room, and the transaction that queues it.
//
// A refusal waits until the idempotency key has been looked up, since a repeated request must get its first answer.
#include "control/lifecycle/sandboxes.hpp"
#include "control/policy/effective_policy.hpp"
#include "control/storage/volume_locks.hpp"
#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

constexpr std::int64_t max_matches = 5000;

IdlePolicy default_idle_policy(store::Sql& sql, const Sandbox& sandbox) {
    return template_settings_of(sql, sandbox).idle.value_or(IdlePolicy::standard());
}

Restrictions restrictions_in(store::Sql& sql, const Caller& caller, const SnapshotId& id) {
    const Snapshot snapshot = store::get_snapshot(sql, caller, id);
    if (snapshot.restrictions) return *snapshot.restrictions;
    return store::find_sandbox(sql, snapshot.sandbox).value_or(Sandbox()).restrictions();
}

void store_new(store::Sql& sql, const Caller& caller, Sandbox& sandbox, NetworkPatch network, const Charge& promised) {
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
    store::require_quota(sql, caller.org, sandbox.charge(), promised);
    sandbox.created_at = sandbox.updated_at = sql.now();
    sandbox.activity.note(Activity::command, sandbox.created_at);
    store::put(sql, sandbox);
    store::put_metadata(sql, sandbox);
}

/// Holds each child to the rules of a create.
void settle_children(store::Sql& sql, const Caller& caller, const Sandbox& parent, ForkPatches& patches) {
    for (std::size_t i = 0; i < std::max<std::size_t>(patches.each.size(), 1); ++i) {
        ChildPatch patch = patches.of_child(i);
        Sandbox child = parent;
        patch.apply(child.spec);
        check_env_size(child.spec.env, "env, with the parent's,");
        check_metadata_size(child.spec.metadata, "metadata, with the parent's,");
        NetworkPatch network = patch.network.value_or(NetworkPatch());
        settle_network(sql, caller, child, network);
        if (patch.network) (patches.each.empty() ? patches.all : patches.each[i]).network = std::move(network);
    }
}

bool runs_it(Action action) {
    return action == Action::wake || action == Action::resume || action == Action::restore || action == Action::start;
}

/// False if the operation is going to fail, or the sandbox has its VM already.
bool needs_new_vm(const Sandbox& sandbox, Action action) {
    try {
        return plan(sandbox.situation(), action).target == State::running && !sandbox.resident();
    } catch (const Error&) {
        return false;
    }
}

/// Whether a suspend has anything to do once the sandbox's create, if it is under way, has ended.
bool can_be_suspended(const Sandbox& sandbox) { return sandbox.resident() || sandbox.state == State::creating; }

}  // namespace

/// One request, across its attempts.
struct Sandboxes::Admission {
    const Caller& caller;
    const store::Idempotency& key;
    SandboxId sandbox;  ///< Empty for a create.

    /// A promised quota counts twice for a moment, which may refuse others. Only a wait is worth that.
    bool promises_quota = false;

    /// It runs within the transaction, and is told what the organization's other operations have been promised.
    std::function<Operation(store::Sql&, const Accepted&, const Demand&, const Charge&)> enqueue;

    std::optional<Error> objection;
    Accepted accepted;
};

Task<> Sandboxes::accept(Admission& admission, Demand demand) {
    Accepted fresh{OperationId::generate(context_.ids),
                   admission.sandbox.empty() ? SandboxId::generate(context_.ids) : admission.sandbox};
    const Charge promised = capacity_.promised_to(demand.org);
    std::optional<Error> refusal = admission.objection;
    ScopeExit withdraw;
    try {
        if (demand.vms != 0)
            withdraw = operations_.promise(
                fresh.sandbox, fresh.operation,
                admission.promises_quota ? capacity_.promise(demand) : fleet_.promise(demand.constraints, demand.vms));
    } catch (const Error& error) {
        refusal = error;
    }
    admission.accepted = co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, admission.caller, admission.key)) return decode<Accepted>(*earlier);
        if (refusal) throw Error(*refusal);
        const Operation operation = admission.enqueue(sql, fresh, demand, promised);
        if (operation.action != Action::create) fresh.snapshot = operation.input.snapshot;
        store::remember(sql, admission.caller, admission.key, encode(fresh));
        return fresh;
    });
    operations_.confirm_promise(admission.accepted.operation);
}

Task<Restrictions> Sandboxes::restrictions_of(Caller caller, SnapshotId id) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return restrictions_in(sql, caller, id); });
}

Task<Snapshot> Sandboxes::find_source(const Caller& caller, const SandboxSpec& spec) {
    if (!spec.snapshot_label) co_return co_await get_snapshot(caller, spec.snapshot);
    // Or else a key of a narrower scope could slip its own snapshot in under the label.
    const store::Page<Snapshot> found = co_await list_snapshots(
        caller, {.label = spec.snapshot_label, .only_ready = true, .scope = spec.network.scope}, {1});
    if (found.items.empty())
        throw Error(Code::not_found, "no ready snapshot in the scope " + spec.network.scope + " has the label " +
                                         quote(*spec.snapshot_label));
    co_return found.items[0];
}

Task<> Sandboxes::inherit_snapshot(const Caller& caller, Sandbox& sandbox) {
    SandboxSpec& spec = sandbox.spec;
    const Snapshot source = co_await find_source(caller, spec);
    spec.snapshot = source.id;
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
    // A rollback would give it another sandbox's volumes, or take its own away.
    if (!source.has_volumes && spec.mounts.empty()) sandbox.descend_from(source.sandbox, source.ancestors);
}

Task<> Sandboxes::inherit_template(Sandbox& sandbox) {
    const Release release = co_await releases_.find({sandbox.org}, sandbox.spec.template_ref);
    if (release.disk.empty()) co_return;
    sandbox.shape = sandbox.spec.resources.over(release.shape);
    sandbox.template_digest = release.digest;
}

Task<> Sandboxes::prepare_create(const Caller& caller, Sandbox& sandbox) {
    limits_.check(sandbox.spec.resources);
    // An unknown template fails the operation, not the request.
    const bool has_source = !sandbox.spec.snapshot.empty() || sandbox.spec.snapshot_label;
    co_await (has_source ? inherit_snapshot(caller, sandbox) : unless_refused(inherit_template(sandbox)));
    for (const VolumeMount& mount : sandbox.spec.mounts) {
        if (mount.volume.empty()) limits_.check_volume(mount.size_mib);
        if (!mount.volume.empty() && !sandbox.spec.keeps_volume) co_await volumes_.vacate(caller, mount.volume);
    }
}

Task<Accepted> Sandboxes::create(Caller caller, SandboxSpec spec, NetworkPatch network, store::Idempotency key,
                                 Patience patience) {
    context_.phase.require_open();
    caller.require_scope(spec.network.scope);
    const Shape shape = spec.resources.over({});
    Sandbox wanted{.org = caller.org, .spec = std::move(spec), .shape = shape};
    // It promises no quota, since the sandbox's own row books that.
    Admission admission{caller, key};
    admission.objection = co_await attempt(prepare_create(caller, wanted));
    admission.enqueue = [&](store::Sql& sql, const Accepted& fresh, const Demand&, const Charge& promised) {
        Sandbox sandbox = wanted;
        sandbox.id = fresh.sandbox;
        store_new(sql, caller, sandbox, network, promised);
        return enqueue(
            sql, sandbox, Action::create,
            {.snapshot = sandbox.spec.snapshot, .restore_memory = sandbox.spec.restore_memory, .cause = caller.cause},
            fresh.operation);
    };

    Demand demand{.org = caller.org,
                  .charge = wanted.charge(),
                  .constraints = {.shape = wanted.shape,
                                  .runtime = wanted.spec.runtime,
                                  .strict_runtime = limits_.strict_runtime},
                  .vms = admission.objection ? 0 : 1};
    for (const VolumeMount& mount : wanted.spec.mounts)
        demand.charge.storage_mib += mount.volume.empty() ? mount.size_mib : 0;
    co_await capacity_.admit(std::move(demand), std::move(patience),
                             [&](const Demand& current) { return accept(admission, current); });
    co_return admission.accepted;
}

Task<Demand> Sandboxes::demand_of(const Caller& caller, const SandboxId& id, Action action, std::int64_t count) {
    const Sandbox sandbox = co_await get(caller, id);
    Demand demand{.org = caller.org, .subject = id};
    Sandbox running = sandbox;
    running.state = State::running;
    if (action == Action::fork) {
        if (any_writable(sandbox.spec.mounts))
            throw Error(Code::conflict, "cannot fork a sandbox that writes to a volume, since a volume has one writer",
                        Reason::volume_in_use);
        demand.charge = Charge().plus(running.charge(), count);
        demand.vms = count;
        demand.kept = sandbox.charge();
    } else if (needs_new_vm(sandbox, action)) {
        if (sandbox.state != State::suspended) running.shape = sandbox.spec.resources.at_boot(sandbox.shape);
        demand.charge = running.charge().beyond(sandbox.charge());
        demand.vms = 1;
    }
    demand.constraints.shape = running.shape;
    co_return demand;
}

Task<Demand> Sandboxes::measure(Admission& admission, SandboxId id, Action action, std::int64_t count) {
    try {
        co_return co_await demand_of(admission.caller, id, action, count);
    } catch (const Error& error) {
        admission.objection = error;
    }
    co_return Demand{admission.caller.org};
}

Task<Accepted> Sandboxes::submit(Caller caller, SandboxId id, Action action, OperationInput input,
                                 store::Idempotency key, Patience patience) {
    context_.phase.require_open();
    limits_.check(input.patch.resources);
    input.actor = caller.key_id;
    input.cause = caller.cause;
    Admission admission{caller, key, id, patience.waits()};
    admission.enqueue = [&](store::Sql& sql, const Accepted& fresh, const Demand& demand, const Charge& promised) {
        const Sandbox sandbox = store::get_sandbox(sql, caller, id);
        if (demand.vms != 0) store::require_quota(sql, caller.org, demand.charge, promised);
        OperationInput settled = input;
        if (settled.children) settle_children(sql, caller, sandbox, *settled.children);
        if (settled.patch.network) settle_network(sql, caller, sandbox, *settled.patch.network);
        if (settled.patch.inherit_idle) settled.patch.idle = default_idle_policy(sql, sandbox);
        return enqueue(sql, sandbox, action, std::move(settled), fresh.operation);
    };

    const auto measure_now = [&] { return measure(admission, id, action, input.count); };
    Demand demand{caller.org};
    // Without patience, a wake that finds no room fails as an operation.
    if (action == Action::fork || (runs_it(action) && patience.waits())) demand = co_await measure_now();
    co_await capacity_.admit(
        std::move(demand), std::move(patience), [&](const Demand& current) { return accept(admission, current); },
        measure_now);
    co_return admission.accepted;
}

Task<std::vector<Accepted>> Sandboxes::submit_to_all(Caller caller, store::SandboxFilter filter, Action action,
                                                     store::Idempotency key) {
    context_.phase.require_open();
    co_return co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, caller, key)) return decode<std::vector<Accepted>>(*earlier);
        const store::Page<Sandbox> found = store::list_sandboxes(sql, caller, filter, {max_matches});
        if (found.next)
            throw invalid_field("metadata", "matches more than " + std::to_string(max_matches) + " sandboxes");
        std::vector<Accepted> all;
        for (const Sandbox& sandbox : found.items) {
            if (sandbox.shown == State::deleting || (action == Action::suspend && !can_be_suspended(sandbox))) continue;
            all.push_back(
                {enqueue(sql, sandbox, action, {.actor = caller.key_id, .cause = caller.cause}).id, sandbox.id});
        }
        store::remember(sql, caller, key, encode(all));
        return all;
    });
}

}  // namespace berth::control
