// The actions that leave a sandbox's state as it is.

#include "control/execution/actions.hpp"
#include "control/policy/effective_policy.hpp"

namespace berth::control::actions {

void expire_snapshots(store::Sql& sql, Run& run, std::int64_t keep) {
    for (const Snapshot& snapshot : store::snapshots_of(sql, run.before.id)) {
        const bool wanted =
            snapshot.state != SnapshotState::failed && (!snapshot.periodic || snapshot.label || keep-- > 0);
        if (wanted || store::snapshot_in_use(sql, snapshot.id)) continue;
        store::erase_snapshot(sql, snapshot.id);
        run.staging.discard_later(snapshot.id);
    }
}

Task<> take_snapshot(Run& run) {
    const worker::SnapshotResult taken = co_await run.staging.save(run.input.snapshot, run.input.type, false, true);
    co_await run.committer.commit(Committer::Then::finish, [&](store::Sql& sql, Sandbox& sandbox) {
        Snapshot snapshot = store::get_snapshot(sql, {sandbox.org}, run.input.snapshot);
        snapshot.state = SnapshotState::ready;
        snapshot.memory_bytes = taken.memory_bytes;
        snapshot.shape = sandbox.shape;
        snapshot.template_digest = sandbox.template_digest;
        snapshot.config = sandbox.config;
        snapshot.restrictions = sandbox.restrictions();
        snapshot.placement = sandbox.placement;
        snapshot.has_volumes = !sandbox.spec.mounts.empty();
        store::put(sql, snapshot);
        expire_snapshots(sql, run, sandbox.spec.schedule.keep);
    });
}

Task<> update(Run& run) {
    const SandboxPatch& patch = run.input.patch;
    const Action action = run.transition.operation.action;
    const auto change = [&](store::Sql& sql, Sandbox& sandbox) {
        patch.apply(sandbox.spec);
        if (patch.network) change_network(sql, sandbox, *patch.network, run.input.actor);
        if (action != Action::update) sandbox.spec.schedule.enabled = action == Action::enable_snapshots;
        if (patch.idle) sandbox.activity.note(Activity::command, sql.now());
        if (patch.metadata) store::put_metadata(sql, sandbox);
        if (patch.schedule) expire_snapshots(sql, run, sandbox.spec.schedule.keep);
    };
    // A new policy counts as applied only once the gateway has it.
    co_await run.committer.commit(patch.network || patch.schedule ? Committer::Then::clean_up : Committer::Then::finish,
                                  change);
}

}  // namespace berth::control::actions
