#include <gtest/gtest.h>

#include "base/crypto/crypto.hpp"
#include "expect_error.hpp"
#include "storage/objects/snapshot_store.hpp"

namespace berth::storage {
namespace {

namespace fs = std::filesystem;

class Objects : public testing::Test {
protected:
    void TearDown() override { fs::remove_all(directory); }

    std::unique_ptr<Bucket> bucket() const {
        fs::create_directories(directory / "bucket");
        return open_bucket("file://" + (directory / "bucket").string());
    }

    /// A disk of 4 MiB, with `content` at an odd place in it.
    SnapshotFiles snapshot_of(const std::string& content) const {
        SnapshotFiles files(directory / new_uuid());
        files.begin();
        write_at(open_file(files.disk(), O_WRONLY | O_CREAT), content, mib + 7);
        fs::resize_file(files.disk(), 4 * mib);
        files.seal({.shape = {.disk_mib = 4}}, "");
        return files;
    }

    std::string disk_of(const SnapshotId& id, const TenantPrefix& from) {
        const SnapshotFiles copy(directory / new_uuid());
        store.download(from, id, copy, [](std::int64_t) {});
        copy.verify(SnapshotType::disk);
        return read_file(copy.disk());
    }

    const Path directory = fs::temp_directory_path() / ("berth-objects-" + new_uuid());
    const TenantPrefix prefix{"a/", "key"};
    const SnapshotId first = SnapshotId::generate();
    const SnapshotId second = SnapshotId::generate();
    SnapshotStore store{bucket()};
};

TEST_F(Objects, SnapshotsShareChunksWhichGoWithTheLastOfThem) {
    const std::string noise = random_bytes(mib);
    const SnapshotFiles longer = snapshot_of(noise + "more");
    store.upload(prefix, first, snapshot_of(noise));
    const std::size_t count = bucket()->list("a/chunks/").size();
    EXPECT_EQ(count, 5U + 1);
    SnapshotStore(bucket()).upload(prefix, second, longer);
    EXPECT_EQ(bucket()->list("a/chunks/").size(), count + 1);

    store.collect(prefix, {first});
    EXPECT_EQ(bucket()->list("a/chunks/").size(), count);
    EXPECT_EQ(disk_of(second, prefix), read_file(longer.disk()));
    store.collect(prefix, {second});
    EXPECT_TRUE(bucket()->list("a/").empty());
    store.upload(prefix, second, longer);
    EXPECT_EQ(disk_of(second, prefix), read_file(longer.disk()));
}

TEST_F(Objects, AChangedSwappedOrMissingObjectIsRefusedAndTheNextUploadMendsIt) {
    const SnapshotFiles files = snapshot_of(random_bytes(mib));
    store.upload(prefix, first, files);
    const std::vector<std::string> names = bucket()->list("a/chunks/");
    const std::string name = "a/chunks/" + names[0];
    std::string flipped = bucket()->get(name).value_or("");
    flipped.back() = static_cast<char>(~flipped.back());
    for (const std::string& wrong : {flipped, bucket()->get("a/chunks/" + names[1]).value_or(""), std::string()}) {
        wrong.empty() ? bucket()->remove(name) : bucket()->put(name, wrong);
        EXPECT_THROW(disk_of(first, prefix), Error);
        store.upload(prefix, second, files);
        EXPECT_EQ(disk_of(first, prefix), read_file(files.disk()));
    }
}

TEST_F(Objects, ADamagedChunkIsMendedThoughAFreshListShowsIt) {
    const SnapshotFiles files = snapshot_of(random_bytes(mib));
    store.upload(prefix, first, files);
    bucket()->put("a/chunks/" + bucket()->list("a/chunks/").at(0), "damage");
    SnapshotStore restarted(bucket());
    EXPECT_THROW(restarted.download(prefix, first, SnapshotFiles(directory / "copy"), [](std::int64_t) {}), Error);
    restarted.upload(prefix, second, files);
    EXPECT_EQ(disk_of(first, prefix), read_file(files.disk()));
}

TEST_F(Objects, ANewerManifestIsNotCalledDamagedWhateverItsFields) {
    const SnapshotFiles files = snapshot_of("content");
    replace_file(files.directory() / "manifest.json", R"({"format": 2, "shape": "another"})");
    EXPECT_TRUE(error_of([&] { files.verify(SnapshotType::disk); }).contains("has format 2"));
}

TEST_F(Objects, AStoreThatWasEmptiedGetsEveryChunkAgainAndAnotherDirectoryNone) {
    const SnapshotFiles files = snapshot_of(random_bytes(mib));
    store.upload(prefix, first, files);
    fs::remove_all(directory / "bucket/a");
    store.upload(prefix, first, files);
    EXPECT_EQ(disk_of(first, prefix), read_file(files.disk()));
    fs::rename(directory / "bucket", directory / "unmounted");
    fs::create_directory(directory / "bucket");
    EXPECT_THROW(store.upload(prefix, second, files), Error);
}

TEST_F(Objects, AnIndexThatCannotBeReadStopsTheSweep) {
    store.upload(prefix, first, snapshot_of("content"));
    const std::size_t count = bucket()->list("a/").size();
    EXPECT_THROW(SnapshotStore(bucket()).collect({"a/", "another key"}, {}), Error);
    EXPECT_EQ(bucket()->list("a/").size(), count);
}

TEST_F(Objects, ASweepSparesWhatAnUploadUsesWhetherThatBeganBeforeOrDuringIt) {
    const std::unique_ptr<Bucket> place = bucket();
    Chunks chunks(*place, prefix);
    chunks.begin_upload().run();
    const std::string garbage = chunks.store("garbage");
    const std::string reused = chunks.store("reused");
    ScopeExit earlier = chunks.begin_upload();
    const std::string fresh = chunks.store("fresh");
    chunks.sweep([&] {
        earlier.run();
        const ScopeExit later = chunks.begin_upload();
        chunks.store("reused");
        return std::set<std::string>();
    });
    EXPECT_EQ(chunks.load(fresh, 100), "fresh");
    EXPECT_EQ(chunks.load(reused, 100), "reused");
    EXPECT_THROW(chunks.load(garbage, 100), Error);
}

}  // namespace
}  // namespace berth::storage
