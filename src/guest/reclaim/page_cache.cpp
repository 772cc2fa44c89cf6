#include "guest/reclaim/page_cache.hpp"

#include "guest/core/proc_file.hpp"

namespace berth::guest {
namespace {

constexpr std::int64_t much_kib = 64 * kib;

void trigger(const char* setting, char value) {
    const Fd file(::open(setting, O_WRONLY | O_CLOEXEC));
    std::ignore = ::write(file.get(), &value, 1);
}

}  // namespace

bool has_much_cache() {
    const std::string memory = read_start("/proc/meminfo", 4 * kib);
    const auto kib_of = [&](std::string_view key) { return number_after(memory, key).value_or(0); };
    // What a process has mapped stays. Mapped counts shared memory too, which is in neither list.
    const std::int64_t mapped_files = std::max<std::int64_t>(kib_of("\nMapped:") - kib_of("\nShmem:"), 0);
    return kib_of("\nActive(file):") + kib_of("\nInactive(file):") + kib_of("\nSReclaimable:") - mapped_files >
           much_kib;
}

void drop_cache() {
    ::sync();
    trigger("/proc/sys/vm/drop_caches", '3');
    // Only whole blocks of 2 MiB are reported.
    trigger("/proc/sys/vm/compact_memory", '1');
}

}  // namespace berth::guest
