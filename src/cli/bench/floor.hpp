// The benchmarks' yardstick: the same VMM restoring the same base snapshot by its plain procedure, with no server, no
// confinement, no durable write and no identity, until the guest answers.
#pragma once

#include "base/files.hpp"

namespace berth::cli {

class Floor {
public:
    /// Uses the base snapshot of the default shape, which a ready server has.
    explicit Floor(const Path& data_dir);
    Floor(const Floor&) = delete;
    Floor& operator=(const Floor&) = delete;
    ~Floor();

    /// One sample, in milliseconds.
    double measure() const;

private:
    Path snapshot_;
    Path scratch_;
};

}  // namespace berth::cli
