// Sandboxes that are suspended because their host is short of memory.
#include "scenario.hpp"

namespace berth::sim {
namespace {

Task<> evict(Scenario& s, SandboxId id) {
    Machine& home = s.home_of(id);
    auto& daemon = *home.daemon;
    if (!home.host) co_return;
    Host& host = *home.host;
    // The real worker reports four times a second.
    for (const Duration end = s.world.elapsed() + 1min; s.world.elapsed() < end; co_await sleep_for(250ms)) {
        const bool is_short = host.short_of_memory = s.state_of(id) != "suspended";
        s.world.schedule({}, &daemon.process, [&daemon] { daemon.worker->note_room_change(); });
        if (!is_short) co_return;
    }
    ADD_FAILURE() << "it was not suspended";
}

Task<> keep_using(Scenario& s, SandboxId id) {
    for (int round = 0; round < 8; ++round) {
        co_await s.read(id);
        co_await sleep_for(4s);
        EXPECT_EQ(s.state_of(id), "running");
    }
}

Sandbox row_of(Scenario& s, const SandboxId& id) {
    return store::find_sandbox(s.installation.database.sql(), id).value_or(Sandbox());
}

SandboxSpec living_for(Millis term, Action action) { return {.idle = {}, .lifetime = Lifetime{term, action}}; }

TEST(Memory, OneThatIsInUseStaysAndAnIdleOneSleepsUntilItIsUsed) {
    play({single_server, small_cluster}, [](Scenario& s) -> Task<> {
        const SandboxId id = co_await s.make(living_for(1h, Action::remove));
        const Timestamp end = row_of(s, id).spec.lifetime.value_or(Lifetime()).ends_at;
        co_await both(evict(s, id), keep_using(s, id));
        co_await sleep_for(10min);
        EXPECT_EQ(s.state_of(id), "suspended");
        co_await s.read(id);
        EXPECT_EQ(s.state_of(id), "running");
        EXPECT_EQ(row_of(s, id).spec.lifetime.value_or(Lifetime()).ends_at, end);
    });
}

TEST(Memory, ASuspendByItsOwnerStopsTheTimeoutThatWouldDeleteIt) {
    play({single_server, small_cluster}, [](Scenario& s) -> Task<> {
        const SandboxId id = co_await s.make(living_for(5min, Action::remove));
        co_await evict(s, id);
        co_await s.succeed(id, Action::suspend);
        co_await sleep_for(10min);
        EXPECT_EQ(s.state_of(id), "suspended");
    });
}

TEST(Memory, ItsOwnTimeoutStillPutsItToRestAndFreesItsShare) {
    play({single_server, small_cluster}, [](Scenario& s) -> Task<> {
        const SandboxSpec idles{.idle = {.stages = {{Activity::access, 5min, IdleAction::pause}}}};
        for (const SandboxSpec& spec : {living_for(5min, Action::suspend), idles}) {
            const SandboxId id = co_await s.make(spec);
            co_await evict(s, id);
            EXPECT_NE(row_of(s, id).charge().memory_mib, 0);
            co_await sleep_for(6min);
            const Sandbox rested = row_of(s, id);
            EXPECT_EQ(rested.state, State::suspended);
            EXPECT_FALSE(rested.awaits_use);
            EXPECT_EQ(rested.charge().memory_mib, 0);
        }
    });
}

}  // namespace
}  // namespace berth::sim
