// Requests and builds that wait for room.
#include "scenario.hpp"

namespace berth::sim {
namespace {

using control::ControlPlane;

constexpr Setup room_for_four{.object_store = false, .vms_per_host = 4};
constexpr Setup cluster_for_four{.replicas = 1, .workers = 2, .vms_per_host = 2};

Task<Operation> outcome(Scenario& s, Caller caller, control::Accepted accepted) {
    co_return co_await s.ask(
        [&](ControlPlane& control) { return control.operations().succeed(caller, accepted.operation); });
}

Task<SandboxId> make_patiently(Scenario& s, Caller caller, Millis timeout = 10min) {
    const control::Accepted accepted = co_await s.ask([&, key = s.new_key()](ControlPlane& control) {
        return control.sandboxes().create(caller, {}, {}, key, {timeout});
    });
    co_return (co_await outcome(s, caller, accepted)).sandbox;
}

Task<Operation> act(Scenario& s, Caller caller, SandboxId id, Action action, OperationInput input = {}) {
    if (action == Action::remove) s.invariants.doomed.insert(id);
    co_return co_await outcome(s, caller, co_await s.ask([&, key = s.new_key()](ControlPlane& control) {
        return control.sandboxes().submit(caller, id, action, input, key, {10min});
    }));
}

/// `order` gets the name once the trial has its sandbox.
Task<> trial(Scenario& s, Caller caller, Duration delay, char name, std::string& order) {
    co_await sleep_for(delay);
    const SandboxId id = co_await make_patiently(s, caller);
    order += name;
    co_await sleep_for(5s);
    co_await act(s, caller, id, Action::remove);
}

Task<> rollout(Scenario& s, SandboxId parent) {
    const Operation fork = co_await act(s, s.admin, parent, Action::fork);
    co_await sleep_for(3s);
    co_await act(s, s.admin, fork.result.value_or(OperationResult()).children.at(0), Action::remove);
}

Task<> spell(Scenario& s, SandboxId id) {
    co_await act(s, s.admin, id, Action::wake);
    co_await sleep_for(3s);
    co_await act(s, s.admin, id, Action::suspend);
}

Task<> act_later(Scenario& s, Duration delay, SandboxId id, Action action) {
    co_await sleep_for(delay);
    co_await act(s, s.admin, id, action);
}

Task<> forty_trials(Scenario& s, Quota quota) {
    co_await s.set_quota(quota);
    std::string order;
    std::vector<Task<>> trials;
    while (trials.size() < 40) trials.push_back(trial(s, s.admin, 0s, 'a', order));
    co_await all_of(std::move(trials));
    EXPECT_EQ(order.size(), 40);
    co_await s.await_clean(1min, false);
}

Task<> forks_and_wakes(Scenario& s, Quota quota) {
    std::vector<SandboxId> resting;
    while (resting.size() < 6) {
        resting.push_back(co_await s.make());
        co_await s.succeed(resting.back(), Action::suspend);
    }
    const SandboxId parent = co_await s.make();
    co_await s.set_quota(quota);
    std::vector<Task<>> all;
    for (const SandboxId& id : resting) {
        all.push_back(spell(s, id));
        all.push_back(rollout(s, parent));
    }
    co_await all_of(std::move(all));
    EXPECT_EQ(s.invariants.rows().size(), 7);
}

TEST(Capacity, FortyTrialsWithRoomForFourAllFinish) {
    play({room_for_four, cluster_for_four}, [](Scenario& s) { return forty_trials(s, {}); });
    play({single_server, small_cluster}, [](Scenario& s) { return forty_trials(s, {.sandboxes = 4}); });
}

TEST(Capacity, ForksAndWakesThatRaceForRoomAllSucceed) {
    play({room_for_four}, [](Scenario& s) { return forks_and_wakes(s, {}); }, 20);
    play({single_server}, [](Scenario& s) { return forks_and_wakes(s, {.vcpu = 3}); }, 20);
}

TEST(Capacity, OrganizationsTakeTurnsAndEachKeepsItsOrder) {
    play({{.object_store = false, .vms_per_host = 1}}, [](Scenario& s) -> Task<> {
        const control::OrgStatus other =
            co_await s.ask([&](ControlPlane& control) { return control.tenants().create(s.admin, {.name = "other"}); });
        Caller late = s.admin;
        late.org = other.org.id;
        std::string order;
        std::vector<Task<>> trials;
        trials.reserve(9);
        for (int i = 0; i < 6; ++i) trials.push_back(trial(s, s.admin, i * 200ms, static_cast<char>('a' + i), order));
        for (int i = 0; i < 3; ++i)
            trials.push_back(trial(s, late, 2s + (i * 200ms), static_cast<char>('X' + i), order));
        co_await all_of(std::move(trials));
        EXPECT_EQ(order, "abXcYdZef");
    });
}

TEST(Capacity, AWaitEndsOnTimeAndWhatCouldNeverFitIsRefusedAtOnce) {
    play({room_for_four}, [](Scenario& s) -> Task<> {
        const SandboxId parent = co_await s.make();
        Duration start = s.world.elapsed();
        const auto never_fits = co_await attempt(discard(act(s, s.admin, parent, Action::fork, {.count = 4})));
        EXPECT_TRUE(never_fits && never_fits->detail("waited").empty());
        EXPECT_LT(s.world.elapsed() - start, 1s);

        co_await act(s, s.admin, parent, Action::fork, {.count = 3});
        start = s.world.elapsed();
        const auto refusal = co_await attempt(discard(make_patiently(s, s.admin, 90s)));
        EXPECT_TRUE(refusal && refusal->is(Reason::memory_full) && refusal->detail("waited") == "90s");
        EXPECT_TRUE(is_on_time(s.world.elapsed() - start, 90s));
        EXPECT_EQ(s.invariants.rows().size(), 4);
    });
}

TEST(Capacity, TwoWakesOfOneSandboxNeedRoomOnce) {
    play({single_server}, [](Scenario& s) -> Task<> {
        const SandboxId resting = co_await s.make();
        co_await s.succeed(resting, Action::suspend);
        co_await s.set_quota({.vcpu = 1});
        std::string order;
        co_await both(trial(s, s.admin, 0s, 'a', order),
                      both(act_later(s, 2s, resting, Action::wake), act_later(s, 2s, resting, Action::wake)));
        EXPECT_EQ(s.state_of(resting), "running");
    });
}

TEST(Capacity, ABuildWaitsForAFullHost) {
    play({{.object_store = false, .vms_per_host = 1}}, [](Scenario& s) -> Task<> {
        const SandboxId id = co_await s.make();
        const Duration start = s.world.elapsed();
        co_await both(s.build_service_template(), act_later(s, 2min, id, Action::remove));
        EXPECT_GE(s.world.elapsed() - start, 2min);
    });
}

}  // namespace
}  // namespace berth::sim
