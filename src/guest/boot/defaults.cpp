#include "guest/boot/defaults.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"
#include "guest/core/accounts.hpp"
#include "guest/core/addition.hpp"
#include "guest/core/disk_file.hpp"
#include "model/network/guest_network.hpp"

namespace berth::guest {
namespace {

constexpr auto kernel_settings = std::to_array<std::pair<const char*, const char*>>({
    {"fs/file-max", "9223372036854775807"},
    {"fs/aio-max-nr", "1048576"},
    {"fs/epoll/max_user_watches", "1048576"},
    {"fs/inotify/max_user_instances", "8192"},
    {"fs/inotify/max_user_watches", "1048576"},
    {"kernel/keys/maxkeys", "20000"},
    {"kernel/pid_max", "4194304"},
    {"net/core/rmem_max", "16777216"},
    {"net/core/wmem_max", "16777216"},
    {"net/ipv4/ip_unprivileged_port_start", "0"},
    {"net/ipv4/ping_group_range", "0 2147483647"},
    {"net/ipv4/tcp_max_syn_backlog", "4096"},
    {"net/unix/max_dgram_qlen", "512"},
    {"vm/max_map_count", "1048576"},
});

struct Device {
    std::string_view prefix;  ///< Of its name in /dev.
    mode_t mode;
    const char* group;
};

constexpr auto devices = std::to_array<Device>({{"fuse", 0666, "root"},
                                                {"kvm", 0660, "kvm"},
                                                {"loop", 0660, "disk"},
                                                {"ptmx", 0666, "tty"},
                                                {"ttyS", 0660, "dialout"},
                                                {"vd", 0660, "disk"}});

bool names_a_server_outside(std::string_view resolv_conf) {
    return std::ranges::any_of(split(resolv_conf, '\n'), [](std::string_view line) {
        constexpr std::string_view keyword = "nameserver";
        const std::string_view address = line.starts_with(keyword) ? trim(line.substr(keyword.size())) : "";
        return !address.empty() && !address.starts_with("127.") && !address.contains(':');
    });
}

/// Every DNS server outside the guest leads to the gateway, so one that the user has chosen can stay.
void provide_resolver() {
    Path file = "/etc/resolv.conf";
    // A package may have made it a link into /run, which is empty after each boot.
    for (int hops = 0; hops < 8; ++hops) {
        std::error_code no_link;
        const Path target = std::filesystem::read_symlink(file, no_link);
        if (no_link) break;
        file = (file.parent_path() / target).lexically_normal();
    }
    if (!names_a_server_outside(read_guest_file(file)))
        append_line(file, std::string("nameserver ") + guest_network::router + "\n");
}

}  // namespace

void raise_limits() {
    check(::setrlimit(RLIMIT_NOFILE, &open_files), "setrlimit");
    // The workload's cgroup bounds what these would.
    constexpr rlimit none{RLIM_INFINITY, RLIM_INFINITY};
    for (const int resource : {RLIMIT_NPROC, RLIMIT_MEMLOCK}) check(::setrlimit(resource, &none), "setrlimit");
    for (const auto& [name, value] : kernel_settings) write_file(Path("/proc/sys") / name, value);
}

void set_device_modes() {
    ::chmod("/dev/net/tun", 0666);
    for (const std::string& name : list_directory("/dev")) {
        const auto* device =
            std::ranges::find_if(devices, [&](const Device& one) { return name.starts_with(one.prefix); });
        if (device == devices.end()) continue;
        const Path path = Path("/dev") / name;
        const std::optional<Account> owner = find_account(std::string("root:") + device->group);
        if (owner) std::ignore = ::chown(path.c_str(), 0, owner->gid);
        // Without its group, the members of root's would get it.
        if (owner || (device->mode & S_IRWXO) != 0) ::chmod(path.c_str(), device->mode);
    }
}

void provide_standard_files() {
    provide_resolver();
    ensure_line("/etc/hosts", "localhost", "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n");
    const Addition mtab("/etc/mtab");
    std::ignore = ::symlink("../proc/self/mounts", "/etc/mtab");
    add_directory("/tmp", 01777);
    // Debian's PAM would put the soft limit back to 1024, in sudo and su.
    if (::access("/etc/security/limits.d", F_OK) != 0) return;
    std::string limits;
    for (const char* who : {"*", "root"}) {
        for (const std::string& limit :
             {" soft nofile " + std::to_string(open_files.rlim_cur),
              " hard nofile " + std::to_string(open_files.rlim_max), std::string(" - memlock unlimited")})
            limits.append(who).append(limit).append("\n");
    }
    ensure_line("/etc/security/limits.d/00-berth.conf", "", limits);
}

void name_in_hosts(const std::string& hostname) {
    constexpr const char* path = "/etc/hosts";
    const std::string address = std::string(guest_network::own_name) + "\t";
    const std::string opening = address + "sbx-";
    const std::string line = address + hostname + "\n";
    const std::string old = read_guest_file(path);
    if (old.contains(line)) return;
    // In place, which a full disk allows too.
    const std::size_t start = old.find(opening);
    if (start == std::string::npos || old.find_first_of(" \t\n", start + opening.size()) != start + line.size() - 1)
        return append_line(path, line);
    const Fd file(::open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    std::ignore = ::pwrite(file.get(), line.data(), line.size() - 1, static_cast<off_t>(start));
}

}  // namespace berth::guest
