// Disks that outlive sandboxes.
//
// A sandbox works on its own copy of a volume, which its snapshots include, so no memory can meet a disk that has
// changed. It holds the volume from its creation to its deletion, when a writer's copy becomes the volume.
#pragma once

#include "base/record.hpp"

namespace berth {

constexpr std::size_t max_mounts = 4;

struct Volume {
    VolumeId id;
    std::string org;
    std::string scope = "/";
    std::string name;
    std::int64_t size_mib = 0;
    SnapshotId content;  ///< Empty until a writer has let go of it. It may be smaller than `size_mib`.
    SandboxId writer;
    std::vector<SandboxId> readers;
    Timestamp created_at = 0;
    Timestamp updated_at = 0;

    /// Throws `conflict` if a sandbox writes to it, or with `readers_too`, has it at all.
    void require_free(const std::string& verb, bool readers_too) const;
};
BERTH_RECORD(Volume, id, org, scope, name, size_mib, content, writer, readers, created_at, updated_at)

struct VolumeMount {
    VolumeId volume;  ///< In a request, empty asks for a new one.
    std::string path;
    bool read_only = false;
    std::int64_t size_mib = 0;
    SnapshotId content;  ///< The volume's, when the sandbox took it.
};
BERTH_RECORD(VolumeMount, volume, path, read_only, size_mib, content)

bool any_writable(const std::vector<VolumeMount>& mounts);

}  // namespace berth
