// A build's own tasks, which run side by side.
#include "scenario.hpp"

namespace berth::sim {
namespace {

using control::ControlPlane;

// One task makes the disk while another reports on it, and both store the log.
TEST(Builds, OneFromPackagesStoresEachLineOnce) {
    const Script script = [](Scenario& s) -> Task<> {
        const BuildRequest request{.name = "packages",
                                   .recipe = {.stages = {{.kind = OriginKind::built_in, .origin = "desktop"}}}};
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
    };
    play({single_server, small_cluster}, script, 10);
}

}  // namespace
}  // namespace berth::sim
