// The descriptors that QEMU inherits. They are all that it can reach of the data directory.
#pragma once

#include <cstdint>

namespace berth::vmm::qemu_fd {

constexpr int monitor = 3;
constexpr int channel = 4;
constexpr int memory = 5;
constexpr int disk = 6;
constexpr int disk_read_only = 7;  ///< QEMU looks at a disk before it reopens it for writing.
constexpr int kvm = 8;
constexpr int state = 9;
constexpr int userfaults = 10;  ///< Made by the shim, in place of the /dev/null that it inherits.
constexpr int tap = 11;
constexpr int handover = 12;  ///< If QEMU is started ahead: a socket on which the shim waits for the real memory.
constexpr int count = 13;

/// Sent on `handover` with the memory file attached. One byte comes back once that is mapped there, and one goes
/// out when the QEMU becomes a sandbox's.
struct MemoryPlace {
    std::uint64_t address;
    std::uint64_t size;
};

constexpr const char* memory_path = "/berth/memory";

}  // namespace berth::vmm::qemu_fd
