#include "vmm/memory/dirty_memory.hpp"

#include <gtest/gtest.h>
#include <linux/userfaultfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <random>

#include "vmm/memory/guest_memory.hpp"
#include "vmm/memory/userfaults.hpp"

namespace berth::vmm {
namespace {

/// A file of zeros, mapped as a VMM maps it.
class Guest {
public:
    explicit Guest(std::int64_t pages) : size_(pages * page_size) {
        const Fd file = memory_file("memory");
        check(::ftruncate(file.get(), size_), "truncate");
        bytes_ = static_cast<char*>(::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.get(), 0));
    }
    Guest(const Guest&) = delete;
    Guest& operator=(const Guest&) = delete;
    ~Guest() { ::munmap(bytes_, size_); }

    char& page(std::int64_t number) const { return bytes_[number * page_size]; }
    std::string_view content() const { return {bytes_, static_cast<std::size_t>(size_)}; }
    std::vector<Mapping> find() const { return find_mapped_memory(::getpid(), {{0, size_}}); }

    void remap(std::int64_t first, std::int64_t count, int access = PROT_READ | PROT_WRITE) const {
        ASSERT_NE(::mmap(&page(first), count * page_size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                  MAP_FAILED);
    }

private:
    std::int64_t size_;
    char* bytes_;
};

TEST(Pagemap, BothScansFindExactlyTheWrittenPages) {
    // More runs than one call of either scan returns.
    const Guest guest(40'000);
    std::vector<Extent> written;
    for (std::int64_t page = 0; page < 40'000; page += 8) {
        guest.page(page) = guest.page(page + 1) = static_cast<char>(guest.page(page + 4) + 1);
        written.push_back({page * page_size, 2 * page_size});
    }
    const Mapping mapping = guest.find().at(0);
    EXPECT_EQ(mapping.private_pages_by_entry(mapping.extent), written);
    EXPECT_EQ(mapping.private_pages(mapping.extent), written);
}

TEST(GuestMemory, IsFoundAroundWhatWasGivenBackAndNotAroundAGap) {
    const Guest guest(400);
    guest.remap(0, 100);
    guest.remap(300, 100);
    guest.page(50) = 1;
    const Mapping mapping = guest.find().at(0);
    EXPECT_EQ(mapping.address, reinterpret_cast<std::uintptr_t>(&guest.page(0)));
    EXPECT_EQ(mapping.freed_pages(),
              (std::vector<Extent>{
                  {0, 50 * page_size}, {51 * page_size, 49 * page_size}, {300 * page_size, 100 * page_size}}));
    guest.remap(200, 1, PROT_NONE);
    EXPECT_TRUE(guest.find().empty());
}

/// Takes 30 snapshots, some of which fail and some of which follow an adoption. Each must hold exactly what changed.
void check_snapshots(const Fd& userfaults, bool gives_back) {
    constexpr std::int64_t pages = 1001;
    const Guest guest(pages);
    std::string baseline(guest.content().size(), '\0');
    DirtyMemory tracker(true);
    std::mt19937 random(4);
    const auto scribble = [&](int value) {
        for (int i = 0; i < 25; ++i) guest.page(static_cast<std::int64_t>(random() % pages)) = static_cast<char>(value);
    };
    for (int round = 1; round <= 30; ++round) {
        scribble(round);
        if (round % 7 == 0) tracker = DirtyMemory(false);
        const Fd copy = memory_file("snapshot", baseline);
        storage::MemoryWriter writer(path_of(copy), "");
        tracker.begin();
        if (gives_back) {
            tracker.copy_ahead(guest.find(), userfaults, writer);
            guest.remap(static_cast<std::int64_t>(random() % 900), 40);
        }
        if (!gives_back || round % 2 == 0) scribble(-round);
        tracker.finish(guest.find(), userfaults, writer);
        if (round % 5 == 0) continue;

        std::string result = baseline;
        writer.take().apply_to(copy);
        read_at(copy, result, 0);
        // Reading a page that was given back would make it count as used.
        const Mapping mapping = guest.find().at(0);
        for (const Extent& freed : mapping.freed_pages())
            ASSERT_EQ(result.substr(freed.offset, freed.size), std::string(freed.size, '\0')) << round;
        for (const Extent& used : mapping.private_pages(mapping.extent))
            ASSERT_TRUE(guest.content().substr(used.offset, used.size) == result.substr(used.offset, used.size))
                << round;
        if (!gives_back) {
            std::int64_t changed = 0;
            for (std::int64_t page = 0; page < pages; ++page)
                changed += guest.page(page) != baseline[page * page_size] ? page_size : 0;
            ASSERT_EQ(writer.bytes_added(), changed) << round;
            ASSERT_TRUE(result == guest.content()) << round;
        }
        baseline = result;
        tracker.advance();
    }
}

TEST(DirtyMemory, ByHashes) {
    for (const bool gives_back : {false, true}) check_snapshots(Fd(), gives_back);
}

TEST(DirtyMemory, ByTheKernelsTracking) {
    if (!can_track_writes()) GTEST_SKIP() << "this kernel cannot track written pages";
    for (const bool gives_back : {false, true})
        check_snapshots(Fd(static_cast<int>(::syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY))), gives_back);
}

TEST(Userfaults, AChildGetsOneAndGoesOnWithWhatItWasDoing) {
    if (!can_track_writes()) GTEST_SKIP() << "this kernel cannot track written pages";
    Pipe input = make_pipe();
    const Pipe output = make_pipe();
    const Subprocess child =
        Subprocess::spawn({.argv = {"cat"}, .descriptors = {input.read.get(), output.write.get(), -1}});
    std::array<char, 2> echoed{};
    write_all(input.write, "a");
    ASSERT_EQ(::read(output.read.get(), echoed.data(), 1), 1);
    const Fd planted = child.borrow(plant_userfaultfd(child).value_or(-1));
    EXPECT_EQ(std::filesystem::read_symlink(path_of(planted)), "anon_inode:[userfaultfd]");
    write_all(input.write, "b");
    ASSERT_EQ(::read(output.read.get(), &echoed[1], 1), 1);
    input.write.reset();
    EXPECT_EQ(echoed, (std::array{'a', 'b'}));
    EXPECT_EQ(child.reap(), 0);
}

}  // namespace
}  // namespace berth::vmm
