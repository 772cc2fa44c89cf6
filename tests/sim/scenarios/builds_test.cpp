// A build's own tasks, which run side by side.
#include "scenario.hpp"

namespace berth::sim {
namespace {

using control::ControlPlane;

Task<> build_from_packages(Scenario& s, std::int64_t number) {
    // A size of its own, or it would wait for another build's disk.
    const BuildRequest request{.name = "packages-" + std::to_string(number),
                               .recipe = {.stages = {{.kind = OriginKind::built_in, .origin = "desktop"}}},
                               .resources = {.disk_mib = 8192 + number}};
    const Build build =
        co_await s.ask([&](ControlPlane& control) { return control.builds().submit(s.admin, request, {}); });
    control::Builds::News news{.build = build};
    while (!news.build.finished()) {
        co_await sleep_for(1s);
        news = co_await s.ask(
            [&](ControlPlane& control) { return control.builds().follow(s.admin, build.id, 0, 100, Deadline()); });
    }
    EXPECT_EQ(news.build.error, std::nullopt);
    EXPECT_EQ(std::ranges::count(news.lines, "FROM desktop", &BuildLine::text), 1);
    EXPECT_EQ(news.lines.back().sequence, std::ssize(news.lines));
}

// One task makes the disk while another reports on it, and both store the log. Behind another build's write, the two
// share a commit.
TEST(Builds, ThoseFromPackagesStoreEachLineOnce) {
    const Script script = [](Scenario& s) { return both(build_from_packages(s, 1), build_from_packages(s, 2)); };
    play({single_server, small_cluster}, script, 30);
}

}  // namespace
}  // namespace berth::sim
