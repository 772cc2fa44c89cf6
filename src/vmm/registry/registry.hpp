// The VMMs that Berth can drive. Nothing above this compares their names.
#pragma once

#include <span>

#include "vmm/runtime.hpp"

namespace berth::vmm {

/// The preferred one first.
std::span<const Driver> drivers();

/// Throws for a name that no driver has.
const Driver& driver_named(std::string_view name);

/// What a request may ask for: each driver's names.
std::vector<std::string> runtime_names();

/// Whether `asked` is one of the names of the runtime `runtime`.
bool names_runtime(std::string_view asked, std::string_view runtime);

/// It blocks.
std::unique_ptr<Runtime> make_runtime(const Context& context, const Program& program);

/// Takes over a VMM of any runtime. The Vm can be killed, even if its other calls fail.
std::unique_ptr<Vm> adopt(const Context& context, Subprocess process, const Path& directory);

}  // namespace berth::vmm
