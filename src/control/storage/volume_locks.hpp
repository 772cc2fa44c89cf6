// The locks that sandboxes hold on volumes. They are taken and released within a transaction.
#pragma once

#include "store/queries/sandbox_queries.hpp"

namespace berth::control {

/// An empty one. Without a name, its id is its name.
Volume new_volume(VolumeId id, const std::string& org, const std::string& scope, const std::optional<std::string>& name,
                  std::int64_t size_mib, Timestamp time);

/// Locks the volumes of a new sandbox, makes those that it asks for, and completes its mounts. Throws `conflict`.
void take_volumes(store::Sql& sql, const Caller& caller, Sandbox& sandbox);

/// `written` has the new content of each, if there is one. Returns the snapshots that those replace.
std::vector<SnapshotId> release_volumes(store::Sql& sql, Sandbox& sandbox, const std::vector<SnapshotId>& written);

}  // namespace berth::control
