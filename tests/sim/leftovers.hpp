// What has to hold once the faults have ended, and Berth has had time to recover.
#pragma once

#include "invariants.hpp"

namespace berth::sim {

/// The first thing that is unfinished or left over, if any. With `copies_too`, that includes a worker's copy of a
/// snapshot that is gone.
std::optional<std::string> find_leftover(Installation& installation, const Invariants& invariants, Duration time,
                                         bool copies_too);

}  // namespace berth::sim
