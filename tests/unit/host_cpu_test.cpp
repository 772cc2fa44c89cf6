// Which hosts may restore each other's memory. The flags are those that Linux has shown on real machines.
#include "vmm/host_cpu.hpp"

#include <gtest/gtest.h>

#include "expect_error.hpp"
#include "vmm/firecracker/firecracker_versions.hpp"

namespace berth::vmm {
namespace {

constexpr std::string_view cascade_lake =
    "fpu vme de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx fxsr sse sse2 ss ht "
    "syscall nx pdpe1gb rdtscp lm constant_tsc rep_good nopl xtopology nonstop_tsc cpuid tsc_known_freq pni "
    "pclmulqdq ssse3 fma cx16 pcid sse4_1 sse4_2 x2apic movbe popcnt aes xsave avx f16c rdrand hypervisor lahf_lm "
    "abm 3dnowprefetch invpcid_single ssbd ibrs ibpb stibp ibrs_enhanced fsgsbase tsc_adjust bmi1 hle avx2 smep "
    "bmi2 erms invpcid rtm mpx avx512f avx512dq rdseed adx smap clflushopt clwb avx512cd avx512bw avx512vl "
    "xsaveopt xsavec xgetbv1 xsaves arat avx512_vnni md_clear arch_capabilities ";
constexpr std::string_view alder_lake =
    "fpu vme de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx fxsr sse sse2 ss ht "
    "syscall nx pdpe1gb rdtscp lm constant_tsc arch_perfmon rep_good nopl xtopology cpuid tsc_known_freq pni "
    "pclmulqdq vmx ssse3 fma cx16 pcid sse4_1 sse4_2 x2apic movbe popcnt tsc_deadline_timer aes xsave avx f16c "
    "rdrand hypervisor lahf_lm abm 3dnowprefetch cpuid_fault invpcid_single ssbd ibrs ibpb stibp ibrs_enhanced "
    "tpr_shadow vnmi flexpriority ept vpid ept_ad fsgsbase tsc_adjust bmi1 avx2 smep bmi2 erms invpcid rdseed adx "
    "smap clflushopt clwb intel_pt sha_ni xsaveopt xsavec xgetbv1 xsaves split_lock_detect user_shstk avx_vnni "
    "flush_l1d arch_capabilities ";
constexpr std::string_view zen_5 =
    "fpu de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx fxsr sse sse2 ht syscall nx "
    "mmxext fxsr_opt pdpe1gb rdtscp lm constant_tsc rep_good nopl xtopology nonstop_tsc cpuid extd_apicid "
    "tsc_known_freq pni pclmulqdq ssse3 fma cx16 pcid sse4_1 sse4_2 x2apic movbe popcnt tsc_deadline_timer aes "
    "xsave avx f16c rdrand hypervisor lahf_lm cmp_legacy cr8_legacy abm sse4a misalignsse 3dnowprefetch osvw "
    "topoext cpuid_fault ssbd ibrs ibpb stibp vmmcall fsgsbase tsc_adjust bmi1 avx2 smep bmi2 erms invpcid "
    "avx512f avx512dq adx smap avx512ifma clflushopt clwb avx512cd sha_ni avx512bw avx512vl xsaveopt xsavec "
    "xgetbv1 xsaves avx_vnni avx512_bf16 clzero xsaveerptr arat avx512vbmi umip avx512_vbmi2 gfni vaes vpclmulqdq "
    "avx512_vnni avx512_bitalg avx512_vpopcntdq rdpid fsrm avx512_vp2intersect ";

RuntimeInfo host_with(std::string_view flags, const std::string& baseline = "") {
    const std::string vendor = flags == zen_5 ? "AuthenticAMD" : "GenuineIntel";
    const HostCpu cpu = HostCpu::parse("processor\t: 0\nvendor_id\t: " + vendor + "\nflags\t\t: " + std::string(flags));
    return {"firecracker", "1.18.0", "kvm", 2, cpu.features(baseline), cpu.vendor, baseline, true};
}

/// As version 0.1.0 recorded it.
RuntimeInfo as_released(RuntimeInfo info) {
    info.cpu_vendor.clear();
    info.cpu_features.emplace_back("invpcid_single");
    info.devices = 1;
    info.needs_same_version = false;
    return info;
}

TEST(HostCpu, ANewerKernelRestoresWhatAnOlderOneSaved) {
    std::string newer(cascade_lake);
    newer.erase(newer.find("invpcid_single "), 15);
    EXPECT_EQ(host_with(cascade_lake), host_with(newer));
    EXPECT_EQ(incompatibility(as_released(host_with(cascade_lake)), host_with(newer)), std::nullopt);
}

TEST(HostCpu, AnotherVendorIsRefusedEvenIfNoneWasRecorded) {
    for (const RuntimeInfo& saved : {host_with(cascade_lake, "x86-64-v3"), as_released(host_with(cascade_lake))})
        EXPECT_EQ(incompatibility(saved, host_with(zen_5)), "its CPU was GenuineIntel, and this one is AuthenticAMD");
    EXPECT_TRUE(incompatibility(as_released(host_with(zen_5)), host_with(cascade_lake)));
    EXPECT_EQ(incompatibility(as_released(host_with(zen_5)), host_with(zen_5)), std::nullopt);
}

TEST(HostCpu, ABaselineLetsGenerationsRestoreEachOther) {
    for (const auto& [from, to] : {std::pair(cascade_lake, alder_lake), std::pair(alder_lake, cascade_lake)}) {
        EXPECT_TRUE(incompatibility(host_with(from), host_with(to)).value_or("").starts_with("this CPU lacks"));
        EXPECT_EQ(incompatibility(host_with(from, "x86-64-v3"), host_with(to, "x86-64-v3")), std::nullopt);
    }
    EXPECT_EQ(error_of([] { host_with(alder_lake, "x86-64-v4"); }),
              "cpu-baseline is x86-64-v4, but this CPU lacks avx512vl");
}

TEST(Versions, OnlyTheOneThatSavedItRestoresASnapshot) {
    std::vector installed(3, host_with(zen_5));
    installed[1].version = "1.16.2";
    installed[2].version = "1.16.1";
    const RuntimeInfo saved = as_released(installed[2]);
    EXPECT_EQ(&best_for(saved, installed), &installed[2]);
    EXPECT_EQ(carried_over(saved, installed[2]).devices, 1);
    EXPECT_TRUE(incompatibility(saved, installed[1]).value_or("").contains("--release 1.16.1"));
    EXPECT_EQ(incompatibility({"qemu", "7.2.19", "emulated", 2}, {"qemu", "7.2.22", "emulated", 3}), std::nullopt);
    EXPECT_TRUE(incompatibility({"qemu", "7.2.22", "emulated", 3}, {"qemu", "7.2.22", "emulated", 2}));
}

TEST(Versions, OnlyAFixedReleaseOfFirecrackerGetsABalloon) {
    for (const char* version : {"1.16.2", "1.17.0", "1.18.0", "2.0.0"}) EXPECT_TRUE(is_safe_with_balloon(version));
    for (const char* version : {"1.16.0", "1.16.1", "1.17.0-dev", ""}) EXPECT_FALSE(is_safe_with_balloon(version));
}

}  // namespace
}  // namespace berth::vmm
