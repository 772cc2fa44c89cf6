#include "vmm/host_cpu.hpp"

#include <algorithm>
#include <system_error>
#include <thread>

#include "base/error.hpp"
#include "base/fs/files.hpp"
#include "base/text.hpp"
#include "base/time.hpp"
#include "model/runtime_info.hpp"

namespace berth::vmm {
namespace {

constexpr int beyond = 5;

constexpr auto optional_features = std::to_array<CpuFeature>({
    {"avx512f", 4, 7, 0, "ebx", 16, 0xe0},
    {"avx512dq", 4, 7, 0, "ebx", 17},
    {"avx512cd", 4, 7, 0, "ebx", 28},
    {"avx512bw", 4, 7, 0, "ebx", 30},
    {"avx512vl", 4, 7, 0, "ebx", 31},
    {"pcid", 4, 1, 0, "ecx", 17},
    {"invpcid", 4, 7, 0, "ebx", 10},
    {"pku", 4, 7, 0, "ecx", 3, 0x200},
    {"xsaves", 4, 0xd, 1, "eax", 3},
    {"hle", beyond, 7, 0, "ebx", 4},
    {"rtm", beyond, 7, 0, "ebx", 11},
    {"mpx", beyond, 7, 0, "ebx", 14, 0x18},
    {"avx512ifma", beyond, 7, 0, "ebx", 21},
    {"sha_ni", beyond, 7, 0, "ebx", 29},
    {"avx512vbmi", beyond, 7, 0, "ecx", 1},
    {"umip", beyond, 7, 0, "ecx", 2},
    {"waitpkg", beyond, 7, 0, "ecx", 5},
    {"avx512_vbmi2", beyond, 7, 0, "ecx", 6, 0, "avx512vbmi2"},
    {"gfni", beyond, 7, 0, "ecx", 8},
    {"vaes", beyond, 7, 0, "ecx", 9},
    {"vpclmulqdq", beyond, 7, 0, "ecx", 10},
    {"avx512_vnni", beyond, 7, 0, "ecx", 11, 0, "avx512vnni"},
    {"avx512_bitalg", beyond, 7, 0, "ecx", 12, 0, "avx512bitalg"},
    {"avx512_vpopcntdq", beyond, 7, 0, "ecx", 14},
    {"la57", beyond, 7, 0, "ecx", 16},
    {"rdpid", beyond, 7, 0, "ecx", 22},
    {"movdiri", beyond, 7, 0, "ecx", 27},
    {"movdir64b", beyond, 7, 0, "ecx", 28},
    {"avx512_vp2intersect", beyond, 7, 0, "edx", 8},
    {"serialize", beyond, 7, 0, "edx", 14},
    {"tsxldtrk", beyond, 7, 0, "edx", 16, 0, "tsx-ldtrk"},
    {"amx_bf16", beyond, 7, 0, "edx", 22},
    {"avx512_fp16", beyond, 7, 0, "edx", 23},
    {"amx_tile", beyond, 7, 0, "edx", 24, 0x60000},
    {"amx_int8", beyond, 7, 0, "edx", 25},
    {"avx_vnni", beyond, 7, 1, "eax", 4},
    {"avx512_bf16", beyond, 7, 1, "eax", 5},
    {"xsaveerptr", beyond, 0x80000008, 0, "ebx", 2},
});

std::string field_of(std::string_view cpuinfo, std::string_view name) {
    for (const std::string& line : split(cpuinfo, '\n')) {
        if (line.starts_with(name)) return std::string(trim(line.substr(line.find(':') + 1)));
    }
    return "";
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

const HostCpu& HostCpu::read() {
    static const HostCpu cpu = parse(read_file("/proc/cpuinfo"));
    return cpu;
}

HostCpu HostCpu::parse(std::string_view cpuinfo) {
    return {field_of(cpuinfo, "vendor_id"), split(field_of(cpuinfo, "flags"), ' ')};
}

std::vector<CpuFeature> HostCpu::hidden_by(const std::string& baseline) const {
    if (baseline.empty()) return {};
    const std::int64_t level = number_after(baseline, "-v").value_or(0);
    const auto has = [this](std::string_view flag) { return std::ranges::count(flags, flag) != 0; };
    if (const std::string needed = level >= 4 ? "avx512vl" : "avx2"; !has(needed))
        throw Error(Code::failed_precondition, "cpu-baseline is " + baseline + ", but this CPU lacks " + needed);
    std::vector<CpuFeature> hidden;
    std::ranges::copy_if(optional_features, std::back_inserter(hidden),
                         [&](const CpuFeature& feature) { return feature.level > level && has(feature.name); });
    return hidden;
}

std::vector<std::string> HostCpu::features(const std::string& baseline) const {
    const std::vector<std::string> families = split(
        "sse ssse pni avx amx fma f16c bmi abm adx aes vaes pclmul vpclmul gfni sha_ni rdrand rdseed rdpid rdtscp "
        "movbe "
        "movdir popcnt xsave fsgsbase pcid invpcid smep smap umip pku la57 clwb clflushopt serialize pdpe1gb",
        ' ');
    const std::vector<CpuFeature> hidden = hidden_by(baseline);
    std::vector<std::string> shown = flags;
    std::erase_if(shown, [&](const std::string& flag) {
        return is_synthetic_flag(flag) || std::ranges::count(hidden, flag, &CpuFeature::name) != 0 ||
               std::ranges::none_of(families, [&](const std::string& family) { return flag.starts_with(family); });
    });
    return shown;
}

std::optional<std::string> kvm_obstacle() {
    if (std::ranges::none_of(HostCpu::read().flags,
                             [](const std::string& flag) { return flag == "vmx" || flag == "svm"; })) {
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
