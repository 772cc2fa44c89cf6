// Which database a data directory uses.
#pragma once

#include "cli/config.hpp"
#include "store/database.hpp"

namespace berth::cli {

/// Brings its schema up to date. Throws unless it is the data directory's own. The caller has claimed that.
std::unique_ptr<store::Database> open_database(const Config& config);

}  // namespace berth::cli
