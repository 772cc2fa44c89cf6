// A snapshot on disk: a directory with `manifest.json`, `disk`, and for a full one `memory` and `state`. The
// VM's other drives are beside them.
//
// Each is complete in itself, and shares blocks with others only through the filesystem, so any can be deleted.
//
// Scattered writes to a reflink are slow, so a new snapshot may have a journal in place of `memory`: a link to the
// previous memory file, and the pages that have changed. It is as durable, and becomes `memory` before any use.
#pragma once

#include "base/fs/files.hpp"
#include "model/lifecycle/lifecycle.hpp"
#include "model/runtime_info.hpp"
#include "model/shape.hpp"
#include "storage/drives.hpp"
#include "storage/memory_changes.hpp"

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

/// Marks an image as complete. Any later write takes the mark off.
void seal_image(const Path& image);
bool is_sealed_image(const Path& image);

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

    /// In place of `memory`. The baseline has to be sealed.
    void write_journal(const Path& baseline, const MemoryChanges& changes) const;

    /// Makes `memory` from the journal, if there is one. It can be cut short at any point, and called again.
    void replay_journal() const;

    /// Completes a snapshot whose `disk`, and `memory` or a journal if it is full, are written.
    void seal(Manifest content, std::string_view device_state) const;

    /// Completes a copy whose files have all been written anew.
    void seal_copy() const;
    void make_durable() const;
    bool is_sealed() const { return std::filesystem::exists(manifest()); }

    /// Returns the manifest. Throws `failed_precondition`, naming the snapshot and the file, if a part that `needed`
    /// calls for is damaged. For the memory, it replays the journal first.
    Manifest verify(SnapshotType needed) const;

    /// For a disk whose size is known otherwise, so that it can be reached whatever else is damaged.
    void verify_disk(std::int64_t disk_mib) const { verify_image(disk(), disk_mib * mib); }

    /// Makes `copy` a second name for the same files, or for the disk alone.
    void link_to(const SnapshotFiles& copy, SnapshotType type) const;

    void remove() const;

private:
    Path manifest() const { return directory_ / "manifest.json"; }
    Path journal(const char* part) const { return directory_ / (std::string("journal-") + part); }
    Fd lock() const;
    void make_memory() const;
    Error damaged(const std::string& what) const;
    void verify_image(const Path& image, std::int64_t size) const;

    Path directory_;
};

}  // namespace berth::storage
