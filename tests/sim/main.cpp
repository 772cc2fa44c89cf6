// Runs seeds of the simulation, and exits with 1 if any finds a violation.
//
// Usage: berth-sim FIRST COUNT   runs COUNT seeds, and each 25th twice to show that it replays
//        berth-sim SEED          replays one, with its trace and Berth's log
#include <iostream>

#include "base/log.hpp"
#include "seeded_run.hpp"

namespace {

constexpr std::uint64_t max_reported = 20;

int run_seeds(std::uint64_t first, std::uint64_t count) {
    std::uint64_t failed = 0;
    std::uint64_t seed = first;
    for (; seed < first + count && failed < max_reported; ++seed) {
        berth::sim::Outcome outcome = berth::sim::run_seed(seed, false);
        if (seed % 25 == 0 && berth::sim::run_seed(seed, false).digest != outcome.digest)
            outcome.violation = "it does not replay";
        if (outcome.violation.empty()) continue;
        ++failed;
        std::cout << "seed " << seed << ": " << outcome.violation << '\n' << std::flush;
    }
    std::cout << "seeds " << first << " to " << seed - 1 << ": " << seed - first - failed << " passed, " << failed
              << " failed\n";
    return failed == 0 ? 0 : 1;
}

int replay(std::uint64_t seed) {
    const berth::sim::Outcome outcome = berth::sim::run_seed(seed, true);
    std::cout << (outcome.violation.empty() ? "passed" : outcome.violation) << '\n';
    return outcome.violation.empty() ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
    try {
        if (argc != 2 && argc != 3) throw std::invalid_argument("usage: berth-sim FIRST COUNT, or berth-sim SEED");
        berth::log::configure(argc == 2 ? "info" : "off", false);
        return argc == 2 ? replay(std::stoull(argv[1])) : run_seeds(std::stoull(argv[1]), std::stoull(argv[2]));
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 2;
    }
}
