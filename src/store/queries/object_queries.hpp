// The queries that say what the object store has to hold.
#pragma once

#include <set>

#include "store/queries/sandbox_queries.hpp"

namespace berth::store {

struct NamedSnapshots {
    std::set<SnapshotId> needed;
    std::set<SnapshotId> being_taken;
    std::set<SnapshotId> woken_from;  ///< The object store keeps them, so that the next upload finds their chunks.
};

NamedSnapshots snapshots_named_by(Sql& sql, const std::string& org);

/// Those of `ids` that no row of any organization needs on a worker.
std::set<SnapshotId> unnamed_snapshots(Sql& sql, std::set<SnapshotId> ids);

void note_prefix(Sql& sql, const std::string& org);

/// Every organization, and the deleted ones that have uploaded something.
std::vector<std::string> orgs_with_objects(Sql& sql);

// In a cluster.
std::int64_t sweeps_of(Sql& sql, const std::string& org);
void count_sweep(Sql& sql, const std::string& org);

/// A build's context or archive. In a cluster it is an object, which any replica can fetch.
struct Upload {
    std::string object;
    std::int64_t pieces = 0;
    std::int64_t storage_mib = 0;
};
BERTH_RECORD(Upload, object, pieces, storage_mib)

/// Throws `quota_exceeded`.
void put(Sql& sql, const Caller& caller, const std::string& name, const Upload& upload);
void erase_uploads(Sql& sql, const Caller& caller);
std::optional<Upload> use_upload(Sql& sql, const Caller& caller, const std::string& name);

/// Returns the objects of those that remain.
std::set<std::string> expire_uploads(Sql& sql, Timestamp unused_since);

}  // namespace berth::store
