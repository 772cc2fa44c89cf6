// The benchmarks' yardstick: the same VMM restoring the same base snapshot by its plain procedure, with no server, no
// confinement, no durable write and no identity, until the guest answers.
#pragma once

#include "cli/config.hpp"

namespace berth::cli {

class Floor {
public:
    /// Uses the base snapshot of the default shape, which a ready server has.
    explicit Floor(Config config);
    Floor(const Floor&) = delete;
    Floor& operator=(const Floor&) = delete;
    ~Floor();

    /// One sample, in milliseconds.
    double measure() const;

private:
    Config config_;
    Path snapshot_;
    Path scratch_;
};

}  // namespace berth::cli
