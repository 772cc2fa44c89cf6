// A database and a data directory belong together. With another's database, a server would take every disk that it has
// for an orphan, and remove it.
#pragma once

#include "store/sql/sql.hpp"

namespace berth::store {

/// Empty if it has never been paired.
std::string installation_in(Sql& sql);

/// Brings the schema up to date, and gives both one id if neither has any. If they do not belong together, it throws
/// `failed_precondition` and writes nothing.
void migrate_and_pair(Sql& sql, const Path& file);

/// For a replica, whose directory holds nothing that the database depends on.
void migrate_unpaired(Sql& sql);

/// Copies every row into `to`, within the caller's transaction, and returns how many. Both have the newest schema.
std::int64_t copy_rows(Sql& sqlite, Sql& to);

}  // namespace berth::store
