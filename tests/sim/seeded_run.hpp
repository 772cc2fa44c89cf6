// One run in which the seed chooses the installation, the clients' requests and the faults.
#pragma once

#include <cstdint>
#include <string>

namespace berth::sim {

struct Outcome {
    std::string violation;  ///< Empty if all held.
    std::uint64_t digest = 0;
};

Outcome run_seed(std::uint64_t seed, bool verbose);

}  // namespace berth::sim
