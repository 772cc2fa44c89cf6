// The schema, as the steps that lead to it. A released step never changes.
#pragma once

#include "store/sql/sql.hpp"

namespace berth::store {

/// Applies all the missing steps or none. The same transaction evicts the replicas that run on the older schema, so
/// none of them commits again. Throws if the database is newer than this program.
void migrate(Sql& sql, std::optional<std::int64_t> up_to = std::nullopt);

/// Throws if a newer program has migrated the database.
void require_known_schema(Sql& sql);

/// Fills the connection's keyring, unless the database has sealed nothing yet. Throws if the keys are another's.
void load_keys(Sql& sql);

}  // namespace berth::store
