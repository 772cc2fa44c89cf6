#include "server/config.hpp"

#include <gtest/gtest.h>

#include "expect_error.hpp"

namespace berth::server {
namespace {

TEST(ConfigFile, ReadsWhatEditorsSave) {
    const Settings expected{{"memory-overcommit", "1.5"}, {"strict-runtime", "true"}, {"warm-pool", "2"}};
    EXPECT_EQ(parse_config_file("warm_pool = 2\nmemory_overcommit = 1.5\nstrict_runtime = true", "f"), expected);
    EXPECT_EQ(
        parse_config_file(
            "\xef\xbb\xbf# é\r\n\r\n WARM-POOL=\"2\" \r\nmemory-overcommit = 1.5 # x\r\nstrict_runtime=true\r\n", "f"),
        expected);
}

TEST(ConfigFile, NamesTheLineAndTheCause) {
    const auto problem = [](std::string_view text) { return error_of([&] { parse_config_file(text, "f"); }); };
    EXPECT_TRUE(problem("\nwarm_pol = 2").starts_with("f, line 2: unknown setting 'warm_pol'"));
    EXPECT_TRUE(problem("listen = 127.0.0.1:80").starts_with("f, line 1: "));
    EXPECT_EQ(problem("listen = [1]"), "f, line 1: listen must be a string, a number, a boolean or a list of strings");
    EXPECT_TRUE(problem("warm_pool = 1\nwarm-pool = 2").ends_with("warm-pool is set twice"));
    EXPECT_EQ(problem("\xff\xfew"), "f is not UTF-8 text: save it as UTF-8");
}

}  // namespace
}  // namespace berth::server
