#include "vmm/memory/dirty_memory.hpp"

#include <gtest/gtest.h>
#include <linux/userfaultfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <random>

#include "base/error.hpp"

namespace berth::vmm {
namespace {

/// A file of zeros, mapped as a VMM maps it.
class Guest {
public:
    explicit Guest(std::size_t pages) : size_(pages * page_size) {
        const Fd file = memory_file("memory");
        check(::ftruncate(file.get(), static_cast<off_t>(size_)), "truncate");
        bytes_ = static_cast<char*>(::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.get(), 0));
    }
    Guest(const Guest&) = delete;
    Guest& operator=(const Guest&) = delete;
    ~Guest() { ::munmap(bytes_, size_); }

    char& page(std::size_t number) const { return bytes_[number * page_size]; }
    std::string_view content() const { return {bytes_, size_}; }

private:
    std::size_t size_;
    char* bytes_;
};

TEST(Pagemap, BothScansFindExactlyTheWrittenPages) {
    // More runs than one call of either scan returns.
    const Guest guest(40'000);
    std::vector<PageRun> written;
    for (std::uint64_t page = 0; page < 40'000; page += 8) {
        guest.page(page) = guest.page(page + 1) = static_cast<char>(guest.page(page + 4) + 1);
        written.push_back({page, 2});
    }
    const Mapping mapping = Mapping::find(::getpid(), guest.content().size());
    EXPECT_EQ(mapping.private_pages_by_entry(), written);

    // The kernel may report one run in two parts.
    std::vector<PageRun> joined;
    for (const PageRun& run : mapping.private_pages()) {
        for (std::uint64_t i = 0; i < run.count; ++i) add_page(joined, run.first + i);
    }
    EXPECT_EQ(joined, written);
}

/// Takes 30 snapshots, some of which fail and some of which follow an adoption. Each must hold exactly what changed.
void check_snapshots(const Fd& userfaults) {
    constexpr std::size_t pages = 1001;
    const Guest guest(pages);
    std::string baseline(guest.content().size(), '\0');
    DirtyMemory tracker(::getpid(), true);
    std::mt19937 random(4);
    for (int round = 1; round <= 30; ++round) {
        for (int i = 0; i < 50; ++i) guest.page(random() % pages) = static_cast<char>(round);
        if (round % 7 == 0) tracker = DirtyMemory(::getpid(), false);
        std::int64_t changed = 0;
        for (std::size_t page = 0; page < pages; ++page)
            changed += guest.page(page) != baseline[page * page_size] ? 4096 : 0;

        const Fd copy = memory_file("snapshot", baseline);
        PageWriter writer("/proc/self/fd/" + std::to_string(copy.get()));
        tracker.scan(writer, userfaults);
        ASSERT_EQ(writer.flush(), changed) << round;
        if (round % 5 == 0) continue;
        read_at(copy, baseline, 0);
        ASSERT_TRUE(baseline == guest.content()) << round;
        tracker.advance();
    }
}

TEST(DirtyMemory, ByHashes) { check_snapshots(Fd()); }

TEST(DirtyMemory, ByTheKernelsTracking) {
    const Fd userfaults(static_cast<int>(::syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY)));
    const Guest probe(7);
    if (!Mapping::find(::getpid(), probe.content().size()).take_written_pages(userfaults)) {
        GTEST_SKIP() << "this kernel cannot track written pages";
    }
    check_snapshots(userfaults);
}

}  // namespace
}  // namespace berth::vmm
