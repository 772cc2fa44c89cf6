// Quotas under races, crashes and lost workers. That the usage is exact and within the quota is an invariant.
#include "scenario.hpp"

namespace berth::sim {
namespace {

Task<> count_refusal(Task<> request, int& refused) {
    const std::optional<Error> error = co_await attempt(std::move(request));
    if (error && error->code() != Code::quota_exceeded) throw Error(*error);
    refused += error ? 1 : 0;
}

TEST(Quotas, CreatesAndForksThatRaceFillTheQuotaAndNoMore) {
    play(
        {single_server, small_cluster},
        [](Scenario& s) -> Task<> {
            co_await s.set_quota({.sandboxes = 3});
            int refused = 0;
            std::vector<Task<>> creates;
            while (creates.size() < 8) creates.push_back(count_refusal(discard(s.make()), refused));
            co_await all_of(std::move(creates));
            EXPECT_EQ(refused, 5);

            co_await s.set_quota({.sandboxes = 5});
            std::vector<Task<>> forks;
            for (const auto& [id, row] : s.invariants.rows())
                forks.push_back(count_refusal(discard(s.perform(id, Action::fork, {.count = 2})), refused));
            co_await all_of(std::move(forks));
            EXPECT_EQ(s.invariants.rows().size(), 5);
        },
        10);
}

TEST(Quotas, OfWakesThatRaceForTheLastCpuOneSucceeds) {
    play(
        {single_server, small_cluster},
        [](Scenario& s) -> Task<> {
            std::vector<SandboxId> ids;
            while (ids.size() < 4) {
                ids.push_back(co_await s.make());
                co_await s.succeed(ids.back(), Action::suspend);
            }
            co_await s.set_quota({.vcpu = 1});
            std::vector<Task<>> wakes;
            wakes.reserve(ids.size());
            for (const SandboxId& id : ids) wakes.push_back(discard(s.perform(id, Action::wake)));
            co_await all_of(std::move(wakes));
            EXPECT_EQ(std::ranges::count_if(ids, [&](const SandboxId& id) { return s.state_of(id) == "running"; }), 1);
        },
        10);
}

TEST(Quotas, ASandboxOfALostWorkerKeepsItsShareUntilItIsDeleted) {
    play({small_cluster}, [](Scenario& s) -> Task<> {
        co_await s.set_quota({.vcpu = 1});
        const SandboxId id = co_await s.make();
        s.isolate(s.home_of(id), 5min);
        co_await s.reach(id, "failed", 2min);
        int refused = 0;
        co_await count_refusal(discard(s.make()), refused);
        EXPECT_EQ(refused, 1);
        co_await s.succeed(id, Action::remove);
        EXPECT_EQ(s.state_of(co_await s.make()), "running");
    });
}

}  // namespace
}  // namespace berth::sim
