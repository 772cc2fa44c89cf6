// A snapshot's journal, where it is replayed in place. The end-to-end tests have the filesystem for the other way.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include "base/ids.hpp"
#include "expect_error.hpp"
#include "storage/memory_writer.hpp"
#include "storage/snapshot.hpp"

namespace berth::storage {
namespace {

namespace fs = std::filesystem;

class Journal : public testing::Test {
public:
    void SetUp() override {
        fs::create_directory(directory);
        write_file(baseline, expected);
        seal_image(baseline);
        MemoryChanges changes;
        for (const char value : {'1', '2'}) std::ranges::fill(changes.add({8 * kib, 8 * kib}), value);
        changes.add_hole({512 * kib, 64 * kib});
        expected.replace(8 * kib, 8 * kib, 8 * kib, '2').replace(512 * kib, 64 * kib, 64 * kib, '\0');
        files.begin();
        write_file(files.disk(), "");
        files.write_journal(baseline, changes);
        files.seal({.type = SnapshotType::full, .shape = {.memory_mib = 1, .disk_mib = 0}}, "state");
        fs::remove(baseline);
    }
    void TearDown() override { fs::remove_all(directory); }

    void expect_whole() const {
        files.verify(SnapshotType::full);
        EXPECT_TRUE(read_file(files.memory()) == expected);
        EXPECT_EQ(list_directory(files.directory()), split("disk manifest.json memory state", ' '));
    }

    Path part(const std::string& name) const { return files.directory() / ("journal-" + name); }

    // Not in /tmp, which may be memory, and have no direct I/O.
    const Path directory = "/var/tmp/berth-journal-" + new_uuid();
    const Path baseline = directory / "baseline";
    const SnapshotFiles files{directory / "snapshot"};
    std::string expected = std::string(mib, 'b');
};

TEST_F(Journal, BecomesTheMemoryAtItsFirstUse) {
    files.verify(SnapshotType::disk);
    EXPECT_FALSE(fs::exists(files.memory()));
    expect_whole();
}

TEST_F(Journal, AReplayThatWasCutShortIsRepeated) {
    fs::rename(part("base"), part("result"));
    write_at(open_file(part("result"), O_WRONLY), "111", 8 * kib);
    expect_whole();
}

TEST_F(Journal, WhatAFinishedReplayLeftIsRemoved) {
    const std::string index = read_file(part("index"));
    files.replay_journal();
    write_file(part("index"), index);
    expect_whole();
}

TEST_F(Journal, AChangedPartIsDamage) {
    for (const char* name : {"base", "pages", "index"}) {
        fs::last_write_time(part(name), fs::file_time_type::clock::now());
        EXPECT_TRUE(error_of([&] { files.verify(SnapshotType::full); }).contains("is damaged")) << name;
        seal_image(part(name));
    }
    expect_whole();
}

TEST_F(Journal, AFileThatHasAnotherNameOrIsMappedIsShared) {
    const Fd base = open_file(part("base"), O_RDONLY);
    EXPECT_TRUE(is_unshared(base));
    void* const mapped = ::mmap(nullptr, mib, PROT_READ, MAP_PRIVATE, open_file(part("base"), O_RDONLY).get(), 0);
    EXPECT_FALSE(is_unshared(base));
    ::munmap(mapped, mib);
    fs::create_hard_link(part("base"), baseline);
    EXPECT_FALSE(is_unshared(base));
}

}  // namespace
}  // namespace berth::storage
