#include "store/sql/sql.hpp"

namespace berth::store {

Error out_of_reach() {
    return {Code::service_unavailable, "the database is out of reach", Reason::database_unavailable};
}

bool is_outage(const Error& error) { return error.is(Reason::database_unavailable); }

void transact(Sql& sql, const std::function<void()>& work) {
    const ScopeExit end([&] { sql.roll_back(); });
    sql.begin_write(Commit::durable);
    work();
    sql.commit();
}

}  // namespace berth::store
