#include <gtest/gtest.h>

#include <random>

#include "expect_error.hpp"
#include "model/lifecycle/idle_policy.hpp"
#include "model/templates/template.hpp"

namespace berth {
namespace {

/// A sandbox as what it has, with none of the rules' tables.
struct Model {
    bool memory = true;
    bool in_ram = true;
    bool cpu = true;
    bool crashed = false;

    State state() const {
        if (!memory) return crashed ? State::failed : State::stopped;
        if (!in_ram) return State::suspended;
        return cpu ? State::running : State::paused;
    }

    /// Nothing if the action must be refused.
    std::optional<Model> after(Action action, Variant variant) const {
        const auto given = [](bool allowed, Model next) { return allowed ? std::optional(next) : std::nullopt; };
        const bool full = variant.snapshot == SnapshotType::full;
        switch (action) {
            case Action::pause: return given(in_ram, {true, true, false});
            case Action::suspend: return given(memory, {true, false, false});
            case Action::resume: return given(in_ram, {});
            case Action::restore: return given(cpu || (memory && !in_ram), {});
            case Action::start: return given(cpu || !memory, {});
            case Action::wake: return given(!crashed, {});
            case Action::stop:
            case Action::kill: return Model{false, false, false};
            case Action::checkpoint:
            case Action::snapshot:
            case Action::fork: return given(memory || !full, *this);
            case Action::rollback: return variant.restart ? Model{} : Model{full, false, false};
            default: return *this;
        }
    }
};

TEST(Lifecycle, RandomActionsAgreeWithASimpleModel) {
    std::mt19937 random(1);
    Model model;
    int refused = 0;
    for (int step = 0; step < 20'000; ++step) {
        if (model.in_ram && random() % 10 == 0) model = {false, false, false, true};
        const auto action = static_cast<Action>(1 + random() % std::to_underlying(Action::disable_snapshots));
        const Variant variant{random() % 2 == 0 ? SnapshotType::full : SnapshotType::disk, random() % 2 == 0};
        const Situation situation{model.state(), true};
        SCOPED_TRACE(name_of(action) + " when " + name_of(situation.state));
        const std::optional<Model> expected = model.after(action, variant);
        if (!expected) {
            ASSERT_THROW(plan(situation, action, variant), Error);
            ++refused;
            continue;
        }
        const Plan planned = plan(situation, action, variant);
        ASSERT_EQ(planned.target, action == Action::remove ? State::deleted : expected->state());
        ASSERT_TRUE(!planned.already_done || (planned.target == situation.state && !planned.shown));
        model = *expected;
    }
    EXPECT_GT(refused, 1000);
}

TEST(Lifecycle, WithoutADiskOnlyCreateAndDeleteApply) {
    EXPECT_EQ(plan({State::creating, false}, Action::create).target, State::running);
    EXPECT_EQ(plan({State::failed, false}, Action::remove).target, State::deleted);
    EXPECT_THROW(plan({State::failed, false}, Action::start), Error);
}

std::string next_of(const IdlePolicy& policy, State state, LastActivity last, Timestamp time) {
    const std::optional<DueAction> due = policy.next(state, last, time);
    return due ? name_of(due->action) + " at " + std::to_string(due->at / 1'000'000) : "nothing";
}

TEST(IdlePolicy, TheMostSevereOverdueStageWinsAndReachedOnesAreSkipped) {
    const IdlePolicy policy{.stages = {{Activity::access, 1s, IdleAction::none},
                                       {Activity::access, 10s, IdleAction::pause},
                                       {Activity::access, 20s, IdleAction::suspend},
                                       {Activity::command, 90s, IdleAction::remove}}};
    EXPECT_EQ(next_of(policy, State::running, {}, 0), "pause at 10");
    EXPECT_EQ(next_of(policy, State::running, {}, 25'000'000), "suspend at 20");
    EXPECT_EQ(next_of(policy, State::paused, {.access = 5'000'000}, 0), "suspend at 25");
    EXPECT_EQ(next_of(policy, State::failed, {.access = 5'000'000}, 0), "remove at 90");
    EXPECT_EQ(next_of(policy, State::creating, {}, 0), "nothing");
    EXPECT_EQ(next_of(IdlePolicy::standard(), State::running, {}, 0), "suspend at 21600");
}

TEST(IdlePolicy, GuestWorkExtendsUpToItsLimit) {
    IdlePolicy policy{.stages = {{Activity::guest, 10s, IdleAction::suspend}}};
    const LastActivity last{.access = 1'000'000, .guest = 100'000'000};
    EXPECT_EQ(next_of(policy, State::running, last, 0), "suspend at 110");
    policy.max_guest_extension = 30s;
    EXPECT_EQ(next_of(policy, State::running, last, 0), "suspend at 41");
}

TEST(IdlePolicy, StagesMustRise) {
    const auto second = [](IdleStage stage) {
        return error_of([&] { IdlePolicy{.stages = {{Activity::access, 5s, IdleAction::suspend}, stage}}.validate(); });
    };
    EXPECT_TRUE(second({Activity::access, 5s, IdleAction::stop}).contains("stages[1].at"));
    EXPECT_TRUE(second({Activity::access, 6s, IdleAction::pause}).contains("stages[1].action"));
    EXPECT_EQ(second({Activity::command, 1s, IdleAction::pause}), "no error");
}

TEST(TemplateRef, ParsesAndResolves) {
    const std::vector<Release> releases{{.name = "base", .tags = {"latest"}, .digest = "sha256:0123456789abcdef"}};
    for (const char* text : {"base", "seed:latest", "base@sha256:0123456789AB"})
        EXPECT_EQ(choose_release(TemplateRef::parse(text), releases).name, "base");
    for (const char* text : {"", ":a", "a:", "a/b", "a@sha256:0123", "a@md5:0123456789abcdef", "a:b:c"})
        EXPECT_THROW(TemplateRef::parse(text), Error) << text;
}

}  // namespace
}  // namespace berth
