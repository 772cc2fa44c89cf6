// Finds a guest's memory among the mappings of its VMM.
#pragma once

#include "vmm/memory/pagemap.hpp"

namespace berth::vmm {

/// The VMM maps each of `regions` in one piece: privately from a file whose name has `memory` in it, and anonymously
/// wherever the guest has given pages back. Empty unless that is what the process has. It blocks.
std::vector<Mapping> find_mapped_memory(pid_t pid, const std::vector<Extent>& regions);

/// Likewise for a guest that was booted in anonymous memory, in one or two regions. The first has ACPI's root pointer.
std::vector<Mapping> find_anonymous_memory(pid_t pid, const std::vector<Extent>& regions);

}  // namespace berth::vmm
