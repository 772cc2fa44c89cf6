// Preloaded into QEMU, which has no right to open any of Berth's files. It turns an open of two fixed names into a
// copy of a descriptor that QEMU inherited.
//
// QEMU 7.2 opens its memory file for writing even to map it privately. What it gets here is read-only, and that
// descriptor, not this library, is what keeps it from changing memory that other sandboxes share.
//
// A QEMU that is started ahead has mapped an empty file, and this library maps the guest's memory over that.
//
// QEMU gives a guest's free pages back by punching a hole in the memory file. Here they become anonymous memory
// instead, by which a snapshot can tell them too.
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "vmm/qemu/qemu_descriptors.hpp"

namespace {

constexpr int duplicate_close_on_exec = 1030;  // F_DUPFD_CLOEXEC. Its header would declare `open` differently.

constexpr int get_status_flags = 3;  // F_GETFL.
constexpr off_t least_discard = 2 << 20;

/// What this thread has just tried to punch out of the memory file. Its advice for the same pages comes next.
thread_local size_t discarding = 0;

/// A disk is open for writing.
int allocate_or_discard(int file, int mode, off_t offset, off_t size) {
    if (syscall(SYS_fcntl, file, get_status_flags) % 4 != 0)
        return static_cast<int>(syscall(SYS_fallocate, file, mode, offset, size));
    // Linux reports whole blocks of this size. Smaller ones would let a guest use up the process's mappings.
    if (offset % least_discard != 0 || size % least_discard != 0) {
        errno = EOPNOTSUPP;
        return -1;
    }
    discarding = size;
    return 0;
}

void replace_with_zeros(void* address, size_t size) {
    // A failure can leave a gap in the guest's memory, which QEMU's own data might later fill.
    if (mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != address)
        _exit(1);
    for (const int advice : {MADV_DONTDUMP, MADV_DONTFORK, MADV_NOHUGEPAGE}) madvise(address, size, advice);
}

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

/// A server that has gone will never claim this QEMU, so it ends.
void* await_memory(void* /*unused*/) {
    using namespace berth::vmm::qemu_fd;
    MemoryPlace place{};
    iovec part{&place, sizeof place};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{.msg_iov = &part, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
    if (recvmsg(handover, &message, 0) != sizeof place || message.msg_controllen == 0) _exit(1);
    int file = -1;
    std::memcpy(&file, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof file);
    void* const address = std::bit_cast<void*>(place.address);
    if (mmap(address, place.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file, 0) != address) _exit(1);
    // As QEMU had advised for the mapping that this replaces.
    for (const int advice : {MADV_DONTDUMP, MADV_DONTFORK}) madvise(address, place.size, advice);
    dup2(file, memory);
    close(file);
    char claim = 0;
    if (write(handover, ".", 1) != 1 || read(handover, &claim, 1) != 1) _exit(1);
    close(handover);
    return nullptr;
}

__attribute__((constructor)) void stand_by() {
    struct stat status{};
    if (fstat(berth::vmm::qemu_fd::handover, &status) != 0 || !S_ISSOCK(status.st_mode)) return;
    // QEMU's signals are for its own threads.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread{};
    if (pthread_create(&thread, nullptr, await_memory, nullptr) != 0) _exit(1);
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
/// With huge pages, each first touch of the guest's memory would read 2 MiB of its file, and the guest touches few.
int madvise(void* addr, size_t len, int advice) noexcept {
    if (advice == MADV_DONTNEED && len != 0 && std::exchange(discarding, 0) == len) {
        replace_with_zeros(addr, len);
        return 0;
    }
    struct stat status{};
    if (advice == MADV_HUGEPAGE && fstat(berth::vmm::qemu_fd::memory, &status) == 0 &&
        std::cmp_equal(len, status.st_size))
        return 0;
    return static_cast<int>(syscall(SYS_madvise, addr, len, advice));
}

int fallocate(int fd, int mode, off_t offset, off_t len) { return allocate_or_discard(fd, mode, offset, len); }
int fallocate64(int fd, int mode, off_t offset, off_t len) { return allocate_or_discard(fd, mode, offset, len); }

int open(const char* path, int flags, unsigned mode) { return open_or_duplicate(path, flags, mode); }
int open64(const char* path, int flags, unsigned mode) { return open_or_duplicate(path, flags, mode); }
int __open_2(const char* path, int flags) { return open_or_duplicate(path, flags, 0); }
int __open64_2(const char* path, int flags) { return open_or_duplicate(path, flags, 0); }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
