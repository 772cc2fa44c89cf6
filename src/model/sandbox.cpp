#include "model/sandbox.hpp"

#include <algorithm>

namespace berth {

void Sandbox::lose_memory(State outcome, const std::string& why) {
    state = outcome;
    note = why;
    ++lineage;
    updated_at = now();
}

std::optional<Timestamp> Sandbox::next_snapshot_at() const {
    if (state != State::running || !spec.schedule.enabled) return std::nullopt;
    return scheduled_snapshot_at + spec.schedule.interval;
}

std::optional<Timestamp> Sandbox::expires_at() const {
    const std::optional<DueAction> next = spec.idle.next(state, activity, 0);
    return next ? std::optional(next->at) : std::nullopt;
}

std::optional<Timestamp> Sandbox::due_at() const {
    std::optional<Timestamp> due = next_snapshot_at();
    if (const auto idle = expires_at()) due = std::min(*idle, due.value_or(*idle));
    if (!due) return std::nullopt;
    return std::max(*due, retry_at);
}

void SandboxPatch::apply(SandboxSpec& spec) const {
    if (metadata) spec.metadata = *metadata;
    if (resources.vcpu) spec.resources.vcpu = resources.vcpu;
    if (resources.memory_mib) spec.resources.memory_mib = resources.memory_mib;
    if (idle) spec.idle = *idle;
    if (schedule) spec.schedule = *schedule;
}

void Snapshot::require_ready() const {
    if (state == SnapshotState::ready) return;
    throw Error(Code::failed_precondition, "snapshot " + id.str() + " is " + name_of(state) + ", not ready");
}

void Operation::advance(OperationState next, Timestamp time) {
    std::string type = next == OperationState::succeeded ? "completed" : name_of(next);
    if (next == OperationState::queued) type = events.empty() ? "created" : "requeued";
    if (next == OperationState::running) {
        type = "claimed";
        started_at = started_at.value_or(time);
    }
    events.push_back({"operation." + type, time});
    state = next;
    updated_at = time;
}

}  // namespace berth
