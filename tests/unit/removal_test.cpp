#include "storage/removal.hpp"

#include <gtest/gtest.h>

#include <future>

#include "base/crypto/crypto.hpp"
#include "base/time.hpp"

namespace berth::storage {
namespace {

namespace fs = std::filesystem;

constexpr int rounds = 20;
constexpr int entries = 200;

Path full_directory() {
    const Path directory = fs::temp_directory_path() / ("berth-removal-" + random_hex(8));
    fs::create_directory(directory);
    for (int i = 0; i < entries; ++i) write_file(directory / std::to_string(i), "");
    return directory;
}

/// Removes a directory while `other` works on it.
void race(void (*other)(const Path&)) {
    for (int round = 0; round < rounds; ++round) {
        const Path directory = full_directory();
        std::future<void> work = std::async(std::launch::async, other, directory);
        remove_tree(directory);
        EXPECT_FALSE(fs::exists(directory));
        work.get();
    }
}

TEST(Removal, TwoMayRemoveOneDirectory) { race(remove_tree); }

TEST(Removal, EntriesMayComeAndGoMeanwhile) {
    race([](const Path& directory) {
        std::error_code gone;
        for (int i = entries - 1; i >= 0; --i)
            fs::rename(directory / std::to_string(i), directory / ("new-" + std::to_string(i)), gone);
    });
}

TEST(Removal, ADirectoryThatGoesWhileItIsListedIsEmpty) {
    race([](const Path& directory) {
        for (const Deadline end = after(10s); !list_directory(directory).empty();) ASSERT_LT(Clock::now(), end);
        for (int i = 0; i < entries; ++i) EXPECT_TRUE(list_directory(directory).empty());
    });
}

TEST(Removal, AFileThatGoesWhileItIsReadIsAbsent) {
    race([](const Path& directory) {
        for (const Deadline end = after(10s); read_file_if_present(directory / "0");) ASSERT_LT(Clock::now(), end);
    });
}

TEST(Removal, OtherErrorsAreThrown) {
    EXPECT_THROW(remove_tree(std::string(5000, 'x')), fs::filesystem_error);
    EXPECT_THROW(list_directory("/dev/null"), fs::filesystem_error);
}

}  // namespace
}  // namespace berth::storage
