#include "vmm/dirty_memory.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include "base/scope_exit.hpp"

namespace berth::vmm {
namespace {

TEST(DirtyMemory, BothScansFindExactlyTheWrittenPages) {
    // More runs than one call of either scan returns.
    constexpr std::uint64_t pages = 40'000;
    const Fd file = memory_file("memory");
    ASSERT_EQ(::ftruncate(file.get(), pages * 4096), 0);
    auto* memory =
        static_cast<char*>(::mmap(nullptr, pages * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.get(), 0));
    const ScopeExit unmap([&] { ::munmap(memory, pages * 4096); });
    std::vector<PageRun> written;
    for (std::uint64_t page = 0; page < pages; page += 8) {
        memory[page * 4096] = memory[(page + 1) * 4096] = static_cast<char>(memory[(page + 4) * 4096] + 1);
        written.push_back({page, 2});
    }
    const auto address = reinterpret_cast<std::uintptr_t>(memory);
    EXPECT_EQ(private_pages_by_entry(::getpid(), address, pages), written);

    // The kernel may report one run in two parts.
    std::vector<PageRun> joined;
    for (const PageRun& run : private_pages(::getpid(), address, pages)) {
        if (joined.empty() || joined.back().first + joined.back().count != run.first) joined.push_back({run.first, 0});
        joined.back().count += run.count;
    }
    EXPECT_EQ(joined, written);
}

}  // namespace
}  // namespace berth::vmm
