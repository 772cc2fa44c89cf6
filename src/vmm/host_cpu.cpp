#include "vmm/host_cpu.hpp"

#include <algorithm>
#include <system_error>
#include <thread>

#include "base/fs/files.hpp"
#include "base/text.hpp"
#include "base/time.hpp"

namespace berth::vmm {
namespace {

std::vector<std::string> cpu_flags() {
    for (const std::string& line : split(read_file("/proc/cpuinfo"), '\n')) {
        if (line.starts_with("flags")) return split(trim(line.substr(line.find(':') + 1)), ' ');
    }
    return {};
}

/// The counter and the clock at one instant: the reading that was disturbed least.
std::pair<std::uint64_t, Deadline> read_both() {
    std::pair<std::uint64_t, Deadline> best;
    std::uint64_t least = ~0ULL;
    for (int i = 0; i < 20; ++i) {
        const std::uint64_t before = __builtin_ia32_rdtsc();
        const Deadline time = Clock::now();
        const std::uint64_t taken = __builtin_ia32_rdtsc() - before;
        if (taken < least) best = {before + (taken / 2), time};
        least = std::min(least, taken);
    }
    return best;
}

}  // namespace

std::vector<std::string> cpu_features() {
    const std::vector<std::string> families = split(
        "sse ssse pni avx amx fma f16c bmi abm adx aes vaes pclmul vpclmul gfni sha_ni rdrand rdseed rdpid rdtscp "
        "movbe "
        "movdir popcnt xsave fsgsbase pcid invpcid smep smap umip pku la57 clwb clflushopt serialize pdpe1gb",
        ' ');
    std::vector<std::string> flags = cpu_flags();
    std::erase_if(flags, [&](const std::string& flag) {
        return std::ranges::none_of(families, [&](const std::string& family) { return flag.starts_with(family); });
    });
    return flags;
}

std::optional<std::string> kvm_obstacle() {
    if (std::ranges::none_of(cpu_flags(), [](const std::string& flag) { return flag == "vmx" || flag == "svm"; })) {
        return "the CPU shows neither vmx nor svm";
    }
    const Fd device(::open("/dev/kvm", O_RDWR | O_CLOEXEC));
    if (!device) return "/dev/kvm: " + std::generic_category().message(errno);
    return std::nullopt;
}

std::int64_t measure_tsc_khz() {
    const auto [first_count, first_time] = read_both();
    std::this_thread::sleep_for(20ms);
    const auto [last_count, last_time] = read_both();
    const std::chrono::duration<double, std::milli> elapsed = last_time - first_time;
    return static_cast<std::int64_t>(static_cast<double>(last_count - first_count) / elapsed.count());
}

}  // namespace berth::vmm
