#include "guest/boot/identity.hpp"

#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <array>
#include <ctime>

#include "base/fs/files.hpp"
#include "base/text.hpp"
#include "guest/core/addition.hpp"

namespace berth::guest {
namespace {

constexpr const char* own_boot_id = "/run/berth/boot_id";

Fd mount_from_memory(const std::string& name) {
    const std::string source = "/run/berth/" + name;
    const std::string target = "/etc/" + name;
    std::filesystem::create_directories("/run/berth");
    Fd file = open_file(source, O_RDWR | O_CREAT, 0644);
    const Addition addition(Path("/etc") / name);
    ::mkdir("/etc", 0755);
    // The disk is the user's. If it has no room for the mount point, the guest does without the file.
    const Fd mount_point(::open(target.c_str(), O_RDONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0644));
    ::mount(source.c_str(), target.c_str(), nullptr, MS_BIND, nullptr);
    return file;
}

/// The kernel keeps its own for as long as it runs, and so would every copy of it.
Fd cover_boot_id() {
    // A user namespace may mount /proc only while one mount of it has nothing covered.
    ::mkdir("/run/berth/uncovered", 0700);
    ::mkdir("/run/berth/uncovered/proc", 0700);
    ::mount("proc", "/run/berth/uncovered/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr);
    Fd file = open_file(own_boot_id, O_RDWR | O_CREAT, 0444);
    mount_boot_id();
    return file;
}

std::string random_bytes() {
    std::string bytes(16, '\0');
    check(::getrandom(bytes.data(), bytes.size(), 0), "getrandom");
    return bytes;
}

/// One for each pair of a boot and a machine, without a draw from the kernel, which every start would wait for.
std::string boot_id_of(std::string bytes, std::string_view machine_id) {
    const auto digit = [](unsigned char hex) { return hex <= '9' ? hex - '0' : hex - 'a' + 10; };
    for (std::size_t i = 0; i < std::min(machine_id.size(), 2 * bytes.size()); ++i)
        bytes[i / 2] = static_cast<char>(bytes[i / 2] ^ digit(machine_id[i]) << (i % 2 == 0 ? 4 : 0));
    bytes[6] = static_cast<char>(0x40U | (static_cast<unsigned char>(bytes[6]) & 0x0fU));
    bytes[8] = static_cast<char>(0x80U | (static_cast<unsigned char>(bytes[8]) & 0x3fU));
    return format_uuid(bytes);
}

/// Best effort: root may have made the file unwritable, and that must not keep a fork from starting.
void overwrite(const Fd& file, const std::string& line) {
    const auto size = static_cast<off_t>(line.size());
    if (::pwrite(file.get(), line.data(), line.size(), 0) == size && ::lseek(file.get(), 0, SEEK_END) > size) {
        std::ignore = ::ftruncate(file.get(), size);
    }
}

}  // namespace

IdentityFiles::IdentityFiles()
    : hostname_(mount_from_memory("hostname")),
      machine_id_(mount_from_memory("machine-id")),
      boot_id_(cover_boot_id()) {}

bool IdentityFiles::assume(const channel::Identity& identity) {
    check(::sethostname(identity.hostname.data(), identity.hostname.size()), "sethostname");
    overwrite(hostname_, identity.hostname + "\n");
    overwrite(machine_id_, identity.machine_id + "\n");
    // After a rollback it is the same machine, with the same processes.
    if (std::exchange(assumed_, identity.machine_id) == identity.machine_id) return false;
    if (boot_.empty()) boot_ = random_bytes();
    overwrite(boot_id_, boot_id_of(boot_, identity.machine_id) + "\n");
    return true;
}

void mount_boot_id() { ::mount(own_boot_id, "/proc/sys/kernel/random/boot_id", nullptr, MS_BIND, nullptr); }

void set_clock(Timestamp time) {
    const timespec value{time / 1'000'000, time % 1'000'000 * 1000};
    check(::clock_settime(CLOCK_REALTIME, &value), "set the clock");
}

RandomPool::RandomPool() : device_(open_file("/dev/urandom", O_RDWR)) {}

void RandomPool::reseed(std::string_view entropy) const {
    struct {
        int bits = 256;
        int size = 0;
        std::array<char, 64> bytes{};
    } request;
    request.size = static_cast<int>(entropy.copy(request.bytes.data(), request.bytes.size()));
    check(::ioctl(device_.get(), RNDADDENTROPY, &request), "add entropy");
    check(::ioctl(device_.get(), RNDRESEEDCRNG, nullptr), "reseed the random generator");
}

}  // namespace berth::guest
