// The checks of `berth verify`.
#pragma once

#include <functional>

#include "cli/verify/trial.hpp"

namespace berth::cli::verification {

/// What is wrong, if anything.
using Problem = std::optional<std::string>;

struct Check {
    std::string name;
    std::string claim;
    Problem failure;
};

struct Verdict {
    std::vector<Check> checks;

    /// A `test` that throws has failed too.
    void check(std::string name, std::string claim, const std::function<Problem()>& test);
    bool passed() const;
};

/// Looks at every VMM and gateway of these data directories, from outside.
void check_confinement(Verdict& verdict, const std::vector<Path>& data_dirs);

void check_canaries(Verdict& verdict, Trial& trial);

/// Leaves a sandbox with a running gateway.
void check_egress(Verdict& verdict, Trial& trial);

}  // namespace berth::cli::verification
