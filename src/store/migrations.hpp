// The schema, as the steps that lead to it. A released step never changes.
#pragma once

#include "store/sql.hpp"

namespace berth::store {

/// Applies the missing steps, each in a transaction. Throws if the database is newer than this program.
void migrate(Sql& sql, std::optional<std::int64_t> up_to = std::nullopt);

}  // namespace berth::store
