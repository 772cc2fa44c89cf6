#include "control/sandboxes.hpp"

#include "control/grants.hpp"

namespace berth::control {

bool names_runtime(std::string_view asked, std::string_view runtime) {
    return (asked == "fc" ? "firecracker" : asked) == runtime;
}

Task<Stats> Sandboxes::stats(Caller caller, SandboxId id) {
    const Sandbox sandbox = co_await get(std::move(caller), id);
    if (!sandbox.resident()) throw not_running(id, sandbox.displayed());
    co_return co_await context_.worker.stats(sandbox.vm);
}

Task<> Sandboxes::inherit_snapshot(Sandbox& sandbox) {
    SandboxSpec& spec = sandbox.spec;
    const Snapshot source = co_await get_snapshot({sandbox.org}, spec.snapshot);
    source.require_ready();
    sandbox.shape = spec.resources.over(source.shape);
    if (sandbox.shape.disk_mib != source.shape.disk_mib) {
        throw invalid_field("resources.disk_mib", "must be the snapshot's, " + std::to_string(source.shape.disk_mib));
    }
    if (source.type == SnapshotType::full && spec.restore_memory && sandbox.shape != source.shape) {
        throw invalid_field(
            "resources", "must be the snapshot's, unless only its disk is used (restore_memory false, or --disk-only)");
    }
    spec.template_ref = source.template_ref;
    spec.env.insert(source.env.begin(), source.env.end());
    sandbox.template_digest = source.template_digest;
    sandbox.parent = source.sandbox;
}

Task<Accepted> Sandboxes::create(Caller caller, SandboxSpec spec, NetworkPatch network, store::Idempotency key) {
    context_.require_open();
    const Shape shape = spec.resources.over({});
    Sandbox sandbox{.id = SandboxId::generate(), .org = caller.org, .spec = std::move(spec), .shape = shape};
    const std::optional<std::string>& runtime = sandbox.spec.runtime;

    // A refusal waits until the key has been looked up, since a repeated request must get its first answer.
    std::optional<Error> refusal;
    Reservation memory;
    try {
        context_.check_limits(sandbox.spec.resources);
        if (!sandbox.spec.snapshot.empty()) co_await inherit_snapshot(sandbox);
        if (context_.options.strict_runtime && runtime) {
            if (context_.phase == Phase::starting) throw Error(Code::service_unavailable, "the server is starting");
            if (!names_runtime(*runtime, context_.node.placement.runtime)) {
                throw Error(Code::failed_precondition, "no node has the runtime " + quote(*runtime));
            }
        }
        memory = fleet_.reserve(sandbox.shape);
    } catch (const Error& error) {
        refusal = error;
    }

    const Accepted accepted = co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, caller, key)) return decode<Accepted>(*earlier);
        if (refusal) throw Error(*refusal);
        sandbox.spec.network = settle_network(sql, sandbox, network);
        if (sandbox.spec.network != NetworkSpec()) audit_policy(sql, sandbox, caller.key_id);
        sandbox.created_at = sandbox.updated_at = now();
        sandbox.activity.note(Activity::command, sandbox.created_at);
        store::put(sql, sandbox);
        store::put_metadata(sql, sandbox);
        const OperationInput input{.snapshot = sandbox.spec.snapshot, .restore_memory = sandbox.spec.restore_memory};
        Accepted fresh{enqueue(sql, sandbox, Action::create, input).id, sandbox.id};
        store::remember(sql, caller, key, encode(fresh));
        return fresh;
    });
    if (accepted.sandbox == sandbox.id) {
        operations_.promise(sandbox.id, std::move(memory));
        operations_.kick(sandbox.id);
    }
    co_return accepted;
}

Task<> Sandboxes::check_room_for_fork(Caller caller, SandboxId id, std::int64_t count) {
    fleet_.require_room((co_await get(std::move(caller), std::move(id))).shape, count);
}

Task<Accepted> Sandboxes::submit(Caller caller, SandboxId id, Action action, OperationInput input,
                                 store::Idempotency key) {
    context_.require_open();
    context_.check_limits(input.patch.resources);
    std::optional<Error> refusal;
    if (action == Action::fork) refusal = co_await attempt(check_room_for_fork(caller, id, input.count));
    const Accepted accepted = co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, caller, key)) return decode<Accepted>(*earlier);
        if (refusal) throw Error(*refusal);
        const Sandbox sandbox = store::get_sandbox(sql, caller, id);
        if (input.patch.network) settle_network(sql, sandbox, *input.patch.network);
        input.actor = caller.key_id;
        const Operation operation = enqueue(sql, sandbox, action, input);
        Accepted fresh{operation.id, id, operation.input.snapshot};
        store::remember(sql, caller, key, encode(fresh));
        return fresh;
    });
    operations_.kick(id);
    co_return accepted;
}

Task<Timeout> Sandboxes::set_timeout(Caller caller, SandboxId id, Millis idle, store::Idempotency key) {
    std::optional<Sandbox> changed;
    const Timeout timeout = co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, caller, key)) return decode<Timeout>(*earlier);
        Sandbox& sandbox = changed.emplace(store::get_sandbox(sql, caller, id));
        if (!sandbox.spec.idle.sole_timeout()) {
            throw Error(Code::failed_precondition,
                        "the sandbox's auto_lifecycle is not a single access_idle stage: PATCH it instead");
        }
        sandbox.spec.idle.stages[0].at = idle;
        sandbox.updated_at = now();
        sandbox.activity.note(Activity::access, sandbox.updated_at);
        store::put(sql, sandbox);
        const Timeout fresh{idle, sandbox.expires_at()};
        store::remember(sql, caller, key, encode(fresh));
        return fresh;
    });
    if (changed) context_.announce(*changed);
    co_return timeout;
}

Task<Sandbox> Sandboxes::get(Caller caller, SandboxId id) {
    Sandbox sandbox =
        co_await context_.database.read([&](store::Sql& sql) { return store::get_sandbox(sql, caller, id); });
    scheduler_.bring_up_to_date(sandbox);
    co_return sandbox;
}

Task<store::Page<Sandbox>> Sandboxes::list(Caller caller, store::SandboxFilter filter, store::PageRequest page) {
    store::Page<Sandbox> found = co_await context_.database.read(
        [&](store::Sql& sql) { return store::list_sandboxes(sql, caller, filter, page); });
    for (Sandbox& sandbox : found.items) scheduler_.bring_up_to_date(sandbox);
    co_return found;
}

Task<Snapshot> Sandboxes::get_snapshot(Caller caller, SnapshotId id) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return store::get_snapshot(sql, caller, id); });
}

Task<store::Page<Snapshot>> Sandboxes::list_snapshots(Caller caller, SandboxId only, store::PageRequest page) {
    co_return co_await context_.database.read(
        [&](store::Sql& sql) { return store::list_snapshots(sql, caller, only, page); });
}

Task<Snapshot> Sandboxes::label_snapshot(Caller caller, SnapshotId id, std::optional<std::string> label) {
    co_return co_await context_.database.write([&](store::Sql& sql) {
        Snapshot snapshot = store::get_snapshot(sql, caller, id);
        snapshot.label = label;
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
    co_await context_.worker.remove_snapshot(id);
}

}  // namespace berth::control
