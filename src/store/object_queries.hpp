// The queries that say what the object store has to hold.
#pragma once

#include <set>

#include "store/queries.hpp"

namespace berth::store {

struct NamedSnapshots {
    std::set<SnapshotId> needed;
    std::set<SnapshotId> spared;  ///< Those that are being taken, and those whose chunks the next upload should find.
};

NamedSnapshots snapshots_named_by(Sql& sql, const std::string& org);

void note_shelf(Sql& sql, const std::string& org);

/// Every organization, and the deleted ones that have uploaded something.
std::vector<std::string> orgs_with_shelves(Sql& sql);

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
