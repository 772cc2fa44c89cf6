// Preloaded into QEMU, which has no right to open any of Berth's files. It turns an open of two fixed names into a
// copy of a descriptor that QEMU inherited.
//
// QEMU 7.2 opens its memory file for writing even to map it privately. What it gets here is read-only, and that
// descriptor, not this library, is what keeps it from changing memory that other sandboxes share.
#include <linux/userfaultfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "vmm/qemu_descriptors.hpp"

namespace {

constexpr int duplicate_close_on_exec = 1030;  // F_DUPFD_CLOEXEC. Its header would declare `open` differently.

int open_or_duplicate(const char* path, int flags, unsigned mode) {
    using namespace berth::vmm::qemu_fd;
    if (std::strcmp(path, memory_path) == 0)
        return static_cast<int>(syscall(SYS_fcntl, memory, duplicate_close_on_exec, 0));
    if (std::strcmp(path, "/dev/kvm") == 0)
        return static_cast<int>(syscall(SYS_fcntl, kvm, duplicate_close_on_exec, 0));
    return static_cast<int>(syscall(SYS_open, path, flags, mode));
}

/// Only a process itself can make its userfaultfd, through which the server has the kernel track written pages. This
/// kind cannot hold up the kernel's own accesses, so it needs no privilege.
__attribute__((constructor)) void offer_write_tracking() {
    const auto made = static_cast<int>(syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY));
    if (made < 0) return;
    dup2(made, berth::vmm::qemu_fd::userfaults);
    close(made);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
int open(const char* path, int flags, unsigned mode) { return open_or_duplicate(path, flags, mode); }
int open64(const char* path, int flags, unsigned mode) { return open_or_duplicate(path, flags, mode); }
int __open_2(const char* path, int flags) { return open_or_duplicate(path, flags, 0); }
int __open64_2(const char* path, int flags) { return open_or_duplicate(path, flags, 0); }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
