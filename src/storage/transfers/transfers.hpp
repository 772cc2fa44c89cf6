// Snapshots from the pool into the object store, and back. The calls block. `relatives` are snapshots on this host that
// may hold much the same, and need not exist.
#pragma once

#include "storage/objects/folder.hpp"
#include "storage/room_maker.hpp"
#include "storage/snapshot.hpp"

namespace berth::storage {

/// Writes the index `name`, and packs for what none of the indexes `parents` has.
void upload(const Folder& folder, const SnapshotFiles& files, const std::string& name,
            const std::vector<std::string>& parents, const std::vector<SnapshotFiles>& relatives);

/// For files that are no snapshot. Returns the index that it has written.
Index upload_directory(const Folder& folder, const Path& directory, const std::string& name);

/// Makes `target` anew, and durable. If the store fails halfway, `target` can be a relative of the next attempt.
void download(const Folder& folder, Index index, const SnapshotFiles& target,
              const std::vector<SnapshotFiles>& relatives, const RoomMaker& make_room);

/// For a snapshot that version 0.1.0 has stored.
void download_loose(const Folder& folder, const SnapshotId& id, const SnapshotFiles& target,
                    const RoomMaker& make_room);

}  // namespace berth::storage
