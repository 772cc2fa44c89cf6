#include <gtest/gtest.h>

#include "base/async/async.hpp"
#include "base/process/subprocess.hpp"
#include "base/random.hpp"
#include "expect_error.hpp"
#include "model/sandbox/sandbox.hpp"

namespace berth {
namespace {

TEST(Text, Base64MatchesTheStandardAndRejectsTheRest) {
    EXPECT_EQ(to_base64("foobar") + to_base64("fooba") + to_base64("foob"), "Zm9vYmFyZm9vYmE=Zm9vYg==");
    std::string bytes;
    for (int i = 0; i < 256; ++i) {
        EXPECT_EQ(from_base64(to_base64(bytes)), bytes);
        EXPECT_EQ(from_base64url(to_base64url(bytes)), bytes);
        bytes += static_cast<char>(255 - i);
    }
    for (const char* bad : {"Zg", "Zg=", "Z===", "====", "Zg==Zg==", "Zm9\n", "Zm-v"})
        EXPECT_FALSE(from_base64(bad)) << bad;
}

TEST(Text, PrintableLeavesNoControlOrBrokenSequence) {
    EXPECT_EQ(printable("é€😀"), "é€😀");
    EXPECT_EQ(printable("a\n\x1b\xff\xc2\x9b"), R"(a\x0a\x1b\xff\xc2\x9b)");
    EXPECT_EQ(printable("\xed\xa0\x80\xe2\x82"), R"(\xed\xa0\x80\xe2\x82)");
    EXPECT_EQ(printable("ééé", 3), "éé...");
}

TEST(Time, Durations) {
    EXPECT_EQ(parse_duration("1.5m"), 90s);
    EXPECT_EQ(parse_duration("0.0001s"), 1ms);
    EXPECT_EQ(parse_duration("7d"), 168h);
    for (const char* bad :
         {"", "s", "0s", "-1s", "1", "1ms", ".5s", "5.s", "1.2.3s", "1e3s", " 1s", "99999999999999999999999d"}) {
        EXPECT_FALSE(parse_duration(bad)) << bad;
    }
    EXPECT_EQ(format_duration(6h) + format_duration(250ms), "21600s0.25s");
    EXPECT_EQ(to_rfc3339(946'684'800'000'012), "2000-01-01T00:00:00.000012Z");
}

TEST(Ids, SortInTheOrderOfTheirMakingThoughTheClockStandsOrStepsBack) {
    UuidSequence sequence;
    std::string last;
    for (Timestamp i = 0; i < 5000; ++i) {
        std::string next = sequence.next(1'700'000'000'000'000 - (i / 1000), random_bytes(16));
        ASSERT_TRUE(is_uuid(next) && next[14] == '7') << next;
        ASSERT_LT(last, next);
        last = std::move(next);
    }
}

TEST(Ids, OnlyWellFormedOnesExist) {
    const SandboxId id = SandboxId::generate();
    EXPECT_EQ(SandboxId::parse(id.str()), id);
    EXPECT_FALSE(OperationId::try_parse(id.str()));
    EXPECT_FALSE(SandboxId::try_parse(id.str() + "/.."));
    EXPECT_FALSE(SandboxId::try_parse("sbx_../../..-0000-7000-8000-000000000000"));
}

TEST(Records, KeepTheirFormatAndTolerateOtherVersions) {
    EXPECT_EQ(encode(Exit{ExitStatus::timed_out, 124, 9, 5}),
              R"({"status":"timed_out","code":124,"signal":9,"ended_at":5,"output_open":false,"oom_killed":false})");
    EXPECT_EQ(decode<Shape>(R"({"vcpu":2,"added_later":[]})"), (Shape{2, 512, 8192}));
    for (const char* bad :
         {"[]", R"({"code":"1"})", R"({"code":4294967296})", R"({"status":"fine"})", R"({"code":1.0})"}) {
        EXPECT_THROW(decode<Exit>(bad), Error) << bad;
    }
}

TEST(Subprocess, ReportsOutputFailureAndTimeout) {
    EXPECT_EQ(run_program({"echo", "$HOME"}, after(30s)), "$HOME\n");
    EXPECT_EQ(error_of([] { run_program({"sh", "-c", "echo why >&2; exit 3"}, after(30s)); }),
              "sh failed with status 3: why");
    EXPECT_EQ(error_of([] { run_program({"sleep", "60"}, after(10ms)); }), "sleep timed out: ");
}

Task<> take_turn(Semaphore& turn, std::string& order, char name) {
    const ScopeExit held = co_await turn.acquire();
    order += name;
    co_await sleep_for(1ms);
    order += name;
    if (name == 'b') throw Error(Code::conflict, "b failed");
}

Task<> three_turns(std::string& order) {
    Semaphore turn(1);
    std::vector<Task<>> tasks;
    for (const char name : {'a', 'b', 'c'}) tasks.push_back(take_turn(turn, order, name));
    co_await all_of(std::move(tasks));
}

TEST(Async, TurnsAreInOrderAndAFailureWaitsForTheRest) {
    std::string order;
    EXPECT_EQ(error_of([&] { run_event_loop([&](const Executor&) { return three_turns(order); }); }), "b failed");
    EXPECT_EQ(order, "aabbcc");
}

Task<> wait_for_ever(std::string& trace, char name) {
    const ScopeExit end([&] { trace += name; });
    // A task that tolerates errors still has to end.
    for (;;) co_await attempt(sleep_for(1h));
}

Task<> stop_a_group(Executor executor, std::string& trace) {
    TaskGroup tasks(std::move(executor));
    tasks.spawn("a", wait_for_ever(trace, 'a'));
    tasks.spawn("b and c", both(wait_for_ever(trace, 'b'), wait_for_ever(trace, 'c')));
    EXPECT_FALSE(co_await tasks.join(after(10ms)));
    EXPECT_EQ(trace, "");
    tasks.spawn("not yet begun", wait_for_ever(trace, 'd'));
    EXPECT_TRUE(co_await tasks.stop(after(1min)));
    tasks.spawn("too late", wait_for_ever(trace, 'e'));
    EXPECT_EQ(tasks.size(), 0U);
}

TEST(Async, StoppingAGroupEndsItsTasksAndTheirsAndStartsNoMore) {
    std::string trace;
    run_event_loop([&](const Executor& executor) { return stop_a_group(executor, trace); });
    std::ranges::sort(trace);
    EXPECT_EQ(trace, "abc");
}

TEST(Json, ASyntaxErrorNamesItsLine) {
    try {
        parse_json("{\n  \"a\": 1,\n  // b\n}");
        FAIL();
    } catch (const Error& error) {
        EXPECT_STREQ(error.what(), "malformed JSON in line 3: syntax error");
    }
}

}  // namespace
}  // namespace berth
