// The filesystem that a VMM sees: a read-only root in memory with its program's files, and `/vm` with its VM's.
//
// All of it is mounts in namespaces that have no name, so nothing is copied, and nothing outlasts its processes.
#pragma once

#include "base/fs/files.hpp"

namespace berth::vmm {

/// A file of the host, and where the jail shows it.
struct JailFile {
    Path source;
    Path target;
    bool writable = false;
};

/// Its calls block.
class Jail {
public:
    /// `copies` are made readable by everyone, whatever their sources' modes.
    Jail(const std::vector<JailFile>& shared, const std::vector<JailFile>& copies);

    /// A mount namespace for one VMM. `files` go under `/vm`, where `room` bytes more fit.
    Fd make_cell(const std::vector<JailFile>& files, std::int64_t room) const;

    /// Shows a running VMM more files, which has had no guest so far. The targets are paths as it sees them.
    static void add_files(pid_t vmm, const std::vector<JailFile>& files);

private:
    Fd model_;
};

/// `programs` with their shared libraries and their loader, each at the path that it has on the host.
std::vector<JailFile> with_libraries(const std::vector<Path>& programs);

}  // namespace berth::vmm
