#include "guest/identity.hpp"

#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <array>
#include <ctime>

#include "base/files.hpp"

namespace berth::guest {
namespace {

Fd mount_from_memory(const std::string& name) {
    const std::string source = "/run/berth/" + name;
    const std::string target = "/etc/" + name;
    std::filesystem::create_directories("/run/berth");
    Fd file = open_file(source, O_RDWR | O_CREAT, 0644);
    ::mkdir("/etc", 0755);
    // The disk is the user's. If it has no room for the mount point, the guest does without the file.
    const Fd mount_point(::open(target.c_str(), O_RDONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0644));
    ::mount(source.c_str(), target.c_str(), nullptr, MS_BIND, nullptr);
    return file;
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
    : hostname_(mount_from_memory("hostname")), machine_id_(mount_from_memory("machine-id")) {}

void IdentityFiles::assume(const channel::Identity& identity) const {
    check(::sethostname(identity.hostname.data(), identity.hostname.size()), "sethostname");
    overwrite(hostname_, identity.hostname + "\n");
    overwrite(machine_id_, identity.machine_id + "\n");
}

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
