// Long writes into the pool ask for their room before they use it.
#include <gtest/gtest.h>

#include "base/ids.hpp"
#include "storage/memory_writer.hpp"
#include "storage/reflink.hpp"

namespace berth::storage {
namespace {

namespace fs = std::filesystem;

class Room : public testing::Test {
protected:
    Room() { fs::create_directory(directory); }
    ~Room() override { fs::remove_all(directory); }

    /// It checks that `target` has kept within the room that was last asked for.
    RoomMaker watch() {
        return [this](std::int64_t bytes) {
            const std::int64_t taken = fs::exists(target) ? allocated_to(target) : 0;
            EXPECT_LE(taken, granted + slack);
            granted = taken + bytes;
            ++asks;
        };
    }

    /// For a filesystem's own records.
    static constexpr std::int64_t slack = mib;
    const Path directory = fs::temp_directory_path() / ("berth-room-" + new_uuid());
    const Path target = directory / "target";
    const std::string filled = std::string(mib, 'x');
    std::int64_t granted = 0;
    int asks = 0;
};

TEST_F(Room, ACopyAsksForWhatIsLeftAndNotForHoles) {
    // On another filesystem, so that the copy cannot share its blocks.
    const Fd source = memory_file("source");
    for (std::int64_t offset = 0; offset < 200 * mib; offset += 10 * mib) write_at(source, filled, offset);
    copy_sparse("/proc/self/fd/" + std::to_string(source.get()), target, 0600, watch());
    EXPECT_GT(asks, 1);
    EXPECT_NEAR(granted, 20 * mib, slack);
    EXPECT_NEAR(allocated_to(target), 20 * mib, slack);
}

TEST_F(Room, MemoryAsksBeforeEachFlush) {
    constexpr std::int64_t size = 3 * MemoryChanges::capacity;
    write_file(directory / "baseline", "");
    fs::resize_file(directory / "baseline", size);
    MemoryWriter writer(directory / "baseline", target, watch());
    for (std::int64_t offset = 0; offset < size; offset += mib)
        std::ranges::copy(filled, writer.add({offset, mib}).begin());
    writer.flush();
    EXPECT_EQ(asks, 3);
    EXPECT_NEAR(allocated_to(target), granted, slack);
}

}  // namespace
}  // namespace berth::storage
