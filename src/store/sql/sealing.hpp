// The parts of records that may hold a credential: a sandbox's variables, a command, header rules, and the hash of a
// request. They are sealed on their way into the database and opened on their way out, so no query has to know.
#pragma once

#include <array>

#include "base/record.hpp"
#include "store/sql/sql.hpp"

namespace berth::store {

constexpr std::array sealed_tables{"sandboxes", "snapshots", "sessions", "operations", "templates", "idempotency"};

/// A record's text, with those parts moved into its member `sealed`.
std::string seal_record(Sql& sql, json::value record);
json::value open_record(Sql& sql, std::string_view text);

/// Seals all such parts under the newest key, also those that were stored as plain text. Call it within a transaction.
void reseal_records(Sql& sql);

}  // namespace berth::store
