// Gets a userfaultfd for a program that makes none. Only a process itself can make one for its memory.
#pragma once

#include "base/process/subprocess.hpp"

namespace berth::vmm {

/// Has a child of this process make that one system call, by tracing it, and returns the descriptor's number there.
/// Nothing if the host forbids either, and the child then goes on as before. It blocks, so the child has to be trusted
/// still. This kind of userfaultfd cannot hold up the kernel's own accesses, and so gives the child no power.
std::optional<int> plant_userfaultfd(const Subprocess& child);

}  // namespace berth::vmm
