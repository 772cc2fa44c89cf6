#include "vmm/firecracker/firecracker_boot.hpp"

#include <fmt/format.h>

#include "channel/frame.hpp"
#include "model/network/guest_network.hpp"
#include "vmm/common.hpp"
#include "vmm/host_cpu.hpp"

namespace berth::vmm {
namespace {

json::array cpuid_modifiers(const std::string& baseline) {
    constexpr std::uint32_t saved_states = 0xd;
    using Leaf = std::pair<std::uint32_t, std::uint32_t>;
    // A guest gets no nested virtualization, which is the largest part of KVM that it could attack.
    std::map<Leaf, std::map<std::string_view, std::uint32_t>> cleared{{{1, 0}, {{"ecx", 1U << 5U}}},
                                                                      {{0x8000'0001, 0}, {{"ecx", 1U << 2U}}}};
    for (const CpuFeature& feature : HostCpu::read().hidden_by(baseline)) {
        cleared[{feature.leaf, feature.subleaf}][feature.reg] |= 1U << feature.bit;
        if (feature.saved_state != 0) cleared[{saved_states, 0}]["eax"] |= feature.saved_state;
    }
    json::array leaves;
    for (const auto& [leaf, registers] : cleared) {
        json::array modifiers;
        for (const auto& [name, bits] : registers) {
            std::string bitmap = fmt::format("{:032b}", ~bits);
            std::ranges::replace(bitmap, '1', 'x');
            modifiers.push_back(json::object{{"register", name}, {"bitmap", "0b" + bitmap}});
        }
        const bool has_subleaves = leaf.first == 7 || leaf.first == saved_states;
        leaves.push_back(json::object{{"leaf", fmt::format("{:#x}", leaf.first)},
                                      {"subleaf", fmt::format("{:#x}", leaf.second)},
                                      {"flags", has_subleaves ? 1 : 0},
                                      {"modifiers", std::move(modifiers)}});
    }
    return leaves;
}

Task<> add_drive(FirecrackerApi& api, std::string id, Drive drive) {
    co_await api.call("PUT", "/drives/" + id,
                      {{"drive_id", id},
                       {"path_on_host", drive.file.filename().string()},
                       {"is_root_device", false},
                       {"is_read_only", !drive.writable},
                       {"cache_type", "Writeback"}});
}

}  // namespace

std::string drive_id(const Drive& drive) { return join(split(drive.file.filename().string(), '-'), "_"); }

std::vector<storage::Extent> memory_regions(std::int64_t size) {
    std::vector<storage::Extent> regions;
    std::int64_t from = 0;
    for (const std::int64_t gap : {3 * gib, 255 * gib, size}) {
        const std::int64_t end = std::min(gap, size);
        if (end > from) regions.push_back({from, end - from});
        from = std::max(from, end);
    }
    return regions;
}

Task<> boot_guest(FirecrackerApi& api, Shape shape, Path directory, RuntimeInfo machine) {
    const std::string arguments = std::string(common_kernel_arguments) +
                                  " reboot=k pci=off i8042.noaux i8042.nomux i8042.dumbkbd " + channel::vsock_variable +
                                  "=1";
    co_await api.call("PUT", "/machine-config",
                      {{"vcpu_count", shape.vcpu}, {"mem_size_mib", shape.memory_mib}, {"track_dirty_pages", true}});
    co_await api.call("PUT", "/cpu-config", {{"cpuid_modifiers", cpuid_modifiers(machine.cpu_baseline)}});
    co_await api.call("PUT", "/boot-source",
                      {{"kernel_image_path", "kernel"}, {"initrd_path", "initrd"}, {"boot_args", arguments}});
    co_await add_drive(api, "root", {"disk", true});
    for (const Drive& drive : other_drives(directory)) co_await add_drive(api, drive_id(drive), drive);
    co_await api.call(
        "PUT", "/network-interfaces/eth0",
        {{"iface_id", "eth0"}, {"host_dev_name", guest_network::tap_name}, {"guest_mac", guest_network::guest_mac}});
    co_await api.call("PUT", "/vsock", {{"guest_cid", 3}, {"uds_path", vsock_socket}});
    if (machine.devices == devices_with_balloon)
        co_await api.call("PUT", "/balloon",
                          {{"amount_mib", 0}, {"deflate_on_oom", false}, {"free_page_reporting", true}});
    co_await api.call("PUT", "/actions", {{"action_type", "InstanceStart"}});
}

}  // namespace berth::vmm
