#include "worker/vm/write_meter.hpp"

#include <gtest/gtest.h>

namespace berth::worker {
namespace {

TEST(RoomSteps, HoldOneWriterForEachStepAndNoneWhileTheRoomStands) {
    RoomSteps steps;
    EXPECT_FALSE(steps.should_hold(600 * mib, gib));
    EXPECT_TRUE(steps.should_hold(500 * mib, gib));
    EXPECT_FALSE(steps.should_hold(470 * mib, 200 * mib));
    EXPECT_TRUE(steps.should_hold(430 * mib, 200 * mib));
    EXPECT_FALSE(steps.should_hold(300 * mib, mib));
    EXPECT_FALSE(steps.should_hold(900 * mib, gib));
    EXPECT_TRUE(steps.should_hold(500 * mib, gib));
}

TEST(WriteMeter, ForgetsOldWritesAndAWriterThatHasStopped) {
    WriteMeter meter;
    const Deadline start = Clock::now();
    EXPECT_EQ(meter.sample(gib, start), 0);
    EXPECT_EQ(meter.sample(gib + 1000, start + 1s), 1000);
    EXPECT_EQ(meter.sample(gib + 1000, start + 10s), 0);
    EXPECT_LE(meter.sample(gib + 1001, start + 61s), 501);
}

}  // namespace
}  // namespace berth::worker
