// Which database a data directory uses.
#pragma once

#include "server/config.hpp"
#include "store/sql/database.hpp"

namespace berth::server {

/// Brings its schema up to date. Throws unless it is the data directory's own. The caller has claimed that.
std::unique_ptr<store::Database> open_database(const Executor& executor, const Config& config);

/// Moves a data directory's state from SQLite to the PostgreSQL that `config` names. Returns the number of rows.
std::int64_t move_database(const Config& config);

}  // namespace berth::server
