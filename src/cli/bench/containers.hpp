// A command in a new container, under runc and under gVisor's runsc, each as `runc spec` configures it.
#pragma once

#include "base/fs/files.hpp"

namespace berth::cli::benchmark {

class Containers {
public:
    /// Makes a bundle in `directory`, with the host's copy of the command's program.
    Containers(Path directory, const std::vector<std::string>& command);

    const std::vector<std::string>& installed() const { return installed_; }

    /// One sample, in milliseconds.
    double measure(const std::string& runtime) const;

private:
    Path directory_;
    std::vector<std::string> installed_;
};

}  // namespace berth::cli::benchmark
