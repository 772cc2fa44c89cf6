// A snapshot on disk: a directory with `manifest.json`, `disk`, and for a full one `memory` and `state`. The
// VM's other drives are beside them.
//
// Each is complete in itself, and shares blocks with others only through the filesystem, so any can be deleted.
#pragma once

#include "base/fs/files.hpp"
#include "model/lifecycle/lifecycle.hpp"
#include "model/runtime_info.hpp"
#include "model/shape.hpp"
#include "storage/drives.hpp"

namespace berth::storage {

constexpr int snapshot_format = 1;

struct Manifest {
    int format = 0;
    SnapshotType type = SnapshotType::disk;
    Shape shape;
    RuntimeInfo runtime;
    int agent_version = 0;
    std::string state_sha256;
    std::vector<std::int64_t> volume_sizes;
};
BERTH_RECORD(Manifest, format, type, shape, runtime, agent_version, state_sha256, volume_sizes)

/// Its calls block.
class SnapshotFiles {
public:
    explicit SnapshotFiles(Path directory) : directory_(std::move(directory)) {}

    const Path& directory() const { return directory_; }
    Path disk() const { return directory_ / "disk"; }
    Path memory() const { return directory_ / "memory"; }
    Path state() const { return directory_ / "state"; }

    /// Starts with an empty directory, whatever an earlier attempt left.
    void begin() const;

    /// Completes a snapshot whose `disk`, and `memory` if it is full, are written.
    void seal(Manifest content, std::string_view device_state) const;

    /// Completes a copy whose files have all been written anew.
    void seal_copy() const;
    void make_durable() const;
    bool is_sealed() const { return std::filesystem::exists(manifest()); }

    /// Returns the manifest. Throws `failed_precondition`, naming the snapshot and the file, if a part that `needed`
    /// calls for is damaged.
    Manifest verify(SnapshotType needed) const;

    /// For a disk whose size is known otherwise, so that it can be reached whatever else is damaged.
    void verify_disk(std::int64_t disk_mib) const { verify_image(disk(), disk_mib * mib); }

    /// Makes `copy` a second name for the same files, or for the disk alone.
    void link_to(const SnapshotFiles& copy, SnapshotType type) const;

    void remove() const;

private:
    Path manifest() const { return directory_ / "manifest.json"; }
    Error damaged(const std::string& what) const;
    void verify_image(const Path& image, std::int64_t size) const;

    Path directory_;
};

}  // namespace berth::storage
