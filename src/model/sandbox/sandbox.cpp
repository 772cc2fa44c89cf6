#include "model/sandbox/sandbox.hpp"

#include <algorithm>

#include "model/network/secret.hpp"

namespace berth {

void Sandbox::lose_memory(State outcome, const std::string& why, Timestamp time) {
    if (spec.lifetime) spec.lifetime->follow(state, outcome, time);
    state = outcome;
    note = why;
    before_node_lost.reset();
    ++lineage;
    updated_at = time;
}

std::optional<Timestamp> Sandbox::next_snapshot_at() const {
    if (state != State::running || !spec.schedule.enabled) return std::nullopt;
    return scheduled_snapshot_at + spec.schedule.interval;
}

Exposure Sandbox::exposure_of(std::uint16_t port, bool has_capability) const {
    const auto found = std::ranges::find(exposures, port, &Exposure::port);
    if (found != exposures.end()) return *found;
    return {.port = port, .is_public = has_capability && spec.ingress.public_ports && port != interpreter_port};
}

void Sandbox::descend_from(const SandboxId& source, std::vector<SandboxId> earlier) {
    constexpr std::size_t max_ancestors = 64;
    ancestors = std::move(earlier);
    ancestors.insert(ancestors.begin(), source);
    // The oldest stays, since it is usually the one that was prepared for all the others.
    if (ancestors.size() > max_ancestors) ancestors.erase(ancestors.end() - 2);
}

Restrictions Sandbox::restrictions() const {
    Restrictions limits{spec.network.policy, spec.ingress.public_ports, exposures};
    limits.policy.credential_rules.clear();
    std::erase_if(limits.exposures,
                  [&](const Exposure& one) { return one.open && (one.is_public || !limits.public_ports); });
    return limits;
}

Environment Sandbox::variables() const {
    Environment all = spec.env;
    for (const auto& [variable, secret] : spec.network.secrets) all[variable] = placeholder_of(secret);
    return all;
}

std::optional<DueAction> Sandbox::next_action(Timestamp time) const {
    // The lost worker may return with what the sandbox has written to its volumes.
    if (before_node_lost && any_writable(spec.mounts)) return std::nullopt;
    if (unsynced) return std::nullopt;
    // For its owner, one that is suspended only for memory still runs.
    const State seen = awaits_use ? State::running : state;
    std::optional<DueAction> idle = spec.idle.next(seen, activity, time);
    if (idle && idle->action == Action::pause && state == State::suspended) idle->action = Action::suspend;
    std::optional<DueAction> end = spec.lifetime ? spec.lifetime->next(seen) : std::nullopt;
    // Its owner has not put it to rest, so the time that it may rest does not count.
    if (spec.lifetime && end && (evicted || before_node_lost == State::running) && end->at != spec.lifetime->ends_at)
        end.reset();
    return end && (!idle || end->at <= std::max(idle->at, time)) ? end : idle;
}

std::optional<Timestamp> Sandbox::expires_at() const {
    const std::optional<DueAction> next = next_action(0);
    return next ? std::optional(next->at) : std::nullopt;
}

std::optional<Timestamp> Sandbox::due_at() const {
    std::optional<Timestamp> due = next_snapshot_at();
    if (const auto idle = expires_at()) due = std::min(*idle, due.value_or(*idle));
    if (is_moving()) due = updated_at;
    if (!due) return std::nullopt;
    return std::max(*due, retry_at);
}

void SandboxSpec::drop_lifetime() {
    if (lifetime && idle.stages.empty()) idle.stages = IdlePolicy::standard().stages;
    lifetime.reset();
}

void SandboxPatch::apply(SandboxSpec& spec) const {
    if (metadata) spec.metadata = *metadata;
    if (resources.vcpu) spec.resources.vcpu = resources.vcpu;
    if (resources.memory_mib) spec.resources.memory_mib = resources.memory_mib;
    if (idle) spec.idle = *idle;
    if (idle) spec.lifetime.reset();
    if (idle) spec.disposable = false;
    if (schedule) spec.schedule = *schedule;
}

Charge Sandbox::charge() const {
    // One whose node is lost is in memory again as soon as that returns, which no quota can refuse.
    const bool may_return = before_node_lost == State::running || before_node_lost == State::paused;
    const bool in_memory = resident() || evicted || may_return || state == State::creating;
    const Snapshot periodic{.type = spec.schedule.type, .shape = shape};
    const std::int64_t extra_kept = std::max<std::int64_t>(spec.schedule.keep - SnapshotSchedule().keep, 0);
    // Room for its memory is always counted, so that no quota can keep it from being suspended.
    return Charge{1, in_memory ? shape.vcpu : 0, in_memory ? shape.memory_mib : 0, shape.disk_mib + shape.memory_mib}
        .plus(periodic.charge(), extra_kept);
}

void ChildPatch::apply(SandboxSpec& spec) const {
    spec.name = name;
    for (const auto& [variable, value] : env) spec.env[variable] = value;
    for (const auto& member : metadata) spec.metadata[member.key()] = member.value();
}

ChildPatch ForkPatches::of_child(std::size_t index) const {
    if (each.empty()) return all;
    ChildPatch patch = each.at(index);
    if (!patch.name) patch.name = all.name;
    patch.env.insert(all.env.begin(), all.env.end());
    for (const auto& member : all.metadata) patch.metadata.emplace(member.key(), member.value());
    if (!patch.network) patch.network = all.network;
    return patch;
}

void check_env_size(const Environment& env, const std::string& field) {
    std::size_t total = 0;
    for (const auto& [name, value] : env) total += name.size() + value.size();
    if (env.size() > 256) throw invalid_field(field, "has more than 256 variables");
    if (total > 65536) throw invalid_field(field, "is larger than 65536 bytes in all");
}

void check_metadata_size(const json::object& metadata, const std::string& field) {
    std::size_t total = 0;
    for (const auto& [name, value] : metadata)
        total += name.size() + (value.is_string() ? value.get_string().size() : 8);
    if (metadata.size() > 64) throw invalid_field(field, "has more than 64 keys");
    if (total > 16384) throw invalid_field(field, "is larger than 16384 bytes in all");
}

Charge Snapshot::charge() const {
    if (state == SnapshotState::failed || (periodic && !label && !was_labelled)) return {};
    return {.storage_mib = shape.disk_mib + (type == SnapshotType::full ? shape.memory_mib : 0)};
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
