#include "tenant.hpp"

namespace berth::sim {
namespace {

using control::ControlPlane;

constexpr std::size_t max_sandboxes = 3;
constexpr std::size_t max_snapshots = 3;

/// A request may be refused for the state that things are in, and for no other cause.
Task<bool> unless_declined(Task<> request) {
    const std::optional<Error> error = co_await attempt(std::move(request));
    if (!error) co_return true;
    constexpr std::array expected{Code::conflict, Code::failed_precondition, Code::quota_exceeded,
                                  Code::capacity_unavailable};
    if (std::ranges::count(expected, error->code()) == 0 && !std::string_view(error->what()).contains(injected_fault))
        throw Error(*error);
    co_return false;
}

NetworkPolicy policy_allowing(const std::string& host) {
    return {.allow = {Destination::parse(secret_host, "allow"), Destination::parse(host, "allow")}};
}

}  // namespace

int Tenant::losses_of(const SandboxId& id) const {
    const auto& lost = simulation_.installation.casualties.lost_memory;
    const auto found = lost.find(control::identity_of(id).hostname);
    return found == lost.end() ? 0 : found->second;
}

const Tenant::Possible& Tenant::possible_for(const SandboxId& id) {
    Owned& owned = sandboxes_.at(id);
    if (losses_of(id) != owned.losses) owned.possible.memory.insert(0);
    return owned.possible;
}

Task<> Tenant::work(Duration until) {
    while (world_.elapsed() < until) {
        co_await unless_declined(take_a_step());
        co_await sleep_for(world_.between({}, world_.one_in(4) ? 10s : 1s));
    }
}

Task<> Tenant::take_a_step() {
    if (sandboxes_.empty() || (sandboxes_.size() < max_sandboxes && world_.one_in(5))) co_return co_await create();
    if (snapshots_.size() > max_snapshots) co_return co_await remove_snapshot(world_.pick(snapshots_).first);
    const SandboxId id = world_.pick(sandboxes_).first;
    // A delete that has failed halfway may have removed its disk.
    if (sandboxes_.size() > max_sandboxes || simulation_.invariants.doomed.contains(id) || world_.one_in(15))
        co_return co_await remove(id);
    co_await use(id, (co_await simulation_.get(id)).state);
}

Task<> Tenant::use(SandboxId id, State state) {
    using enum Action;
    if (state == State::failed && world_.one_in(2)) co_return co_await roll_back(id);
    if (state != State::running && !world_.one_in(3)) {
        co_await change_state(id, {state == State::failed ? start : wake});
        co_return co_await verify(id);
    }
    switch (world_.below(14)) {
        case 0: co_return co_await change_state(id, {pause});
        case 1: co_return co_await change_state(id, {suspend});
        case 2: co_return co_await change_state(id, {suspend, wake});
        case 3: co_return co_await change_state(id, {world_.one_in(3) ? kill : stop});
        case 4: co_return co_await change_state(id, {stop, start});
        case 5:
        case 6: co_return co_await take_snapshot(id);
        case 7: co_return co_await roll_back(id);
        case 8: co_return co_await this->fork(id);
        case 9: co_return co_await change_policy(id);
        case 10: co_return co_await verify(id);
        default: co_return co_await write(id);
    }
}

SandboxSpec Tenant::some_spec() {
    SandboxSpec spec{.template_ref = has_service_ && world_.one_in(2) ? "service" : "base"};
    if (world_.one_in(2)) {
        spec.idle = IdlePolicy::timeout(std::chrono::floor<Millis>(world_.between(3s, 30s)),
                                        world_.one_in(3) ? IdleAction::pause : IdleAction::suspend);
    }
    if (world_.one_in(3)) spec.schedule = {.interval = std::chrono::floor<Millis>(world_.between(5s, 30s)), .keep = 1};
    return spec;
}

Task<> Tenant::create() {
    SandboxSpec spec = some_spec();
    Owned owned;
    if (!snapshots_.empty() && world_.one_in(2)) {
        const auto& [id, saved] = world_.pick(snapshots_);
        spec.snapshot = id;
        spec.restore_memory = !saved.has_volume && world_.one_in(2);
        owned.possible = saved.possible;
        if (saved.type == SnapshotType::disk || !spec.restore_memory) owned.possible.memory = {0};
    } else if (world_.one_in(3)) {
        if (volume_.empty()) {
            const Operation made = co_await simulation_.ask([this, key = simulation_.new_key()](ControlPlane& control) {
                return control.volumes().create(simulation_.admin, std::nullopt, 64, {}, key);
            });
            volume_ = made.volume.value_or(VolumeChange()).id;
        }
        spec.mounts = {{volume_, "/data"}};
        owned.has_volume = true;
        owned.possible.volume = volume_numbers_;
    }
    NetworkPatch network{.policy = policy_allowing("first.example.com")};
    if (has_secret_) network.secrets = Environment{{"TOKEN", secret_name}};
    const control::Accepted accepted = co_await simulation_.create(spec, network);
    sandboxes_[accepted.sandbox] = owned;
    if (!(co_await simulation_.await(accepted.operation)).failure) co_await verify(accepted.sandbox);
}

Task<> Tenant::write(SandboxId id) {
    // The numbers of all tenants may repeat, so that their snapshots share chunks.
    const std::int64_t number = ++last_number_;
    Owned& owned = sandboxes_.at(id);
    for (std::set<std::int64_t>* part : {&owned.possible.disk, &owned.possible.memory, &owned.possible.volume})
        part->insert(number);
    const int losses = losses_of(id);
    co_await simulation_.write(id, number);
    owned.possible = {{number}, {number}, {number}};
    owned.losses = losses;
}

Task<> Tenant::verify(SandboxId id) {
    const Contents found = co_await simulation_.read(id);
    const Possible& possible = possible_for(id);
    if (!possible.disk.contains(found.disk) || !possible.memory.contains(found.memory) ||
        (sandboxes_.at(id).has_volume && !possible.volume.contains(found.volume))) {
        world_.violate(id.str() + " holds " + encode(found) + ", though its client expects " +
                       encode(Contents{*possible.disk.rbegin(), *possible.memory.rbegin(), *possible.volume.rbegin()}));
    }
}

/// All are queued before the first has ended.
Task<> Tenant::change_state(SandboxId id, std::vector<Action> actions) {
    std::vector<OperationId> queued;
    for (const Action action : actions) {
        if (action == Action::stop || action == Action::kill) sandboxes_.at(id).possible.memory.insert(0);
        queued.push_back((co_await simulation_.submit(id, action)).operation);
    }
    for (const OperationId& operation : queued) co_await simulation_.await(operation);
}

Task<> Tenant::take_snapshot(SandboxId id) {
    const SnapshotType type = world_.one_in(2) ? SnapshotType::full : SnapshotType::disk;
    const Action action = type == SnapshotType::full && world_.one_in(2) ? Action::checkpoint : Action::snapshot;
    const Operation operation = co_await simulation_.perform(id, action, {.type = type});
    if (!operation.failure)
        snapshots_[operation.input.snapshot] = {id, type, possible_for(id), sandboxes_.at(id).has_volume};
}

Task<> Tenant::roll_back(SandboxId id) {
    const auto target = std::ranges::find(snapshots_, id, [](const auto& entry) { return entry.second.sandbox; });
    if (target == snapshots_.end()) co_return co_await take_snapshot(id);
    const OperationInput input{.snapshot_name = target->first.str(),
                               .restart = !world_.one_in(3),
                               .restore_memory = !world_.one_in(3),
                               .revert_volumes = true};
    if ((co_await simulation_.perform(id, Action::rollback, input)).failure) co_return;
    Possible& possible = sandboxes_.at(id).possible = target->second.possible;
    if (target->second.type == SnapshotType::disk || !input.restore_memory) possible.memory = {0};
    if (input.restart) co_await verify(id);
}

Task<> Tenant::fork(SandboxId id) {
    const auto count = static_cast<std::int64_t>(1 + world_.below(2));
    const Operation operation = co_await simulation_.perform(id, Action::fork, {.count = count});
    if (operation.failure) co_return;
    const std::vector<SandboxId> children = operation.result.value_or(OperationResult()).children;
    if (std::ssize(children) != count)
        world_.violate("a fork has made " + std::to_string(children.size()) + " children");
    for (const SandboxId& child : children)
        sandboxes_[child] = {.possible = possible_for(id), .revision = sandboxes_.at(id).revision};
    for (const SandboxId& child : children) co_await verify(child);
}

Task<> Tenant::change_policy(SandboxId id) {
    const NetworkPatch patch{.policy = policy_allowing("host" + std::to_string(++last_number_) + ".example.com")};
    if ((co_await simulation_.perform(id, Action::update, {.patch = {.network = patch}})).failure) co_return;
    const std::int64_t revision = simulation_.invariants.policy_revisions[id] = ++sandboxes_.at(id).revision;
    if ((co_await simulation_.get(id)).spec.network.revision != revision)
        world_.violate("a change of the policy of " + id.str() + " has not taken effect once");
}

Task<> Tenant::remove(SandboxId id) {
    const Owned& owned = sandboxes_.at(id);
    const Duration asked_at = world_.elapsed();
    const Sandbox before = co_await simulation_.get(id);
    const Operation operation = co_await simulation_.perform(id, Action::remove);
    if (owned.has_volume) {
        // Deleting a sandbox whose worker is lost, or whose disk is, puts its volume back as it was.
        const bool may_be_as_it_was =
            operation.failure || simulation_.installation.casualties.erased_vms.contains(before.vm) ||
            simulation_.invariants.has_failed_since(id, before.state == State::failed ? Duration() : asked_at);
        if (!may_be_as_it_was) volume_numbers_.clear();
        volume_numbers_.insert(owned.possible.volume.begin(), owned.possible.volume.end());
    }
    if (!operation.failure) sandboxes_.erase(id);
}

Task<> Tenant::remove_snapshot(SnapshotId id) {
    const std::optional<Error> error = co_await attempt(simulation_.ask(
        [&](ControlPlane& control) { return control.sandboxes().delete_snapshot(simulation_.admin, id); }));
    // The request has no idempotency key, so a repeat does not find the snapshot.
    if (error && error->code() != Code::not_found) throw Error(*error);
    snapshots_.erase(id);
}

Task<> Tenant::use_up(SandboxId id) {
    const Sandbox sandbox = co_await simulation_.get(id);
    if (simulation_.invariants.doomed.contains(id) || sandbox.disk_lost || !sandbox.situation().has_disk) co_return;
    const Operation woken =
        co_await simulation_.perform(id, sandbox.state == State::failed ? Action::start : Action::wake);
    if (woken.failure && woken.failure->code != "capacity_unavailable" && woken.failure->code != "quota_exceeded")
        world_.violate("after the faults, " + id.str() + " cannot run: " + woken.failure->message);
    co_await verify(id);
}

Task<> Tenant::verify_and_clear() {
    while (!sandboxes_.empty()) {
        const SandboxId id = sandboxes_.begin()->first;
        co_await unless_declined(use_up(id));
        co_await remove(id);
        // A stop that has no room to wake the sandbox keeps it from being deleted.
        if (sandboxes_.contains(id)) co_await change_state(id, {Action::kill});
    }
    while (!snapshots_.empty()) co_await remove_snapshot(snapshots_.begin()->first);
}

}  // namespace berth::sim
