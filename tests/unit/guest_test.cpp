#include <gtest/gtest.h>

#include "guest/core/accounts.hpp"
#include "guest/process/output_log.hpp"

namespace berth::guest {
namespace {

TEST(OutputLog, JoinsOnlyWhatNoReaderHasSeen) {
    OutputLog log;
    log.append(1, "a");
    log.append(1, "b");
    EXPECT_EQ(log.read(1).bytes, "ab");
    log.append(1, "c");
    log.append(2, "d");
    EXPECT_EQ(log.last(), 3);
    EXPECT_EQ(log.read(1).bytes, "ab");
    EXPECT_EQ(log.bytes_after(1), 2);
}

TEST(OutputLog, TrimsNeitherBelowItsSizeNorPastTheReader) {
    OutputLog log;
    for (int i = 0; i < 10; ++i) log.append(1 + i % 2, "0123456789");
    log.trim(35, 2);
    EXPECT_EQ(log.first(), 3);
    log.trim(35, 10);
    EXPECT_EQ(log.bytes_after(0), 40);
    EXPECT_EQ(log.dropped(), 60);
    log.trim(0, 10);
    EXPECT_EQ(log.weight(), 0);
    log.append(2, "x");
    EXPECT_EQ(log.read(11).offset, 100);
}

TEST(Accounts, FindsByNameOrUidAndSkipsWhatIsBroken) {
    const std::string passwd =
        "username:x:1:1::/a:/bin/sh\nuser\nuser:x:1000:100::/home/user:/bin/bash\nevil:x:4294967295:1::/:/bin/sh";
    const std::string group = "audio:x:29:other,user\nvideo:x:44:username\nbad:x:-1:user\n";
    const Account user = find_account("1000", passwd, group).value_or(Account());
    EXPECT_EQ(user.home, "/home/user");
    EXPECT_EQ(user.groups, (std::vector<gid_t>{100, 29}));
    EXPECT_EQ(find_account("user", passwd, "").value_or(Account()).uid, 1000U);
    for (const char* name : {"evil", "", "use", "\n"}) EXPECT_FALSE(find_account(name, passwd, group)) << name;
    EXPECT_EQ(find_account("root", "", "").value_or(Account()).home, "/");
}

}  // namespace
}  // namespace berth::guest
