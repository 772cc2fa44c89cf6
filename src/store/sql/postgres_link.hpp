// One session with a PostgreSQL server. Every wait has a deadline.
#pragma once

#include <libpq-fe.h>

#include <map>

#include "store/sql/sql.hpp"

namespace berth::store {

/// Any failure of the server or the way to it is `service_unavailable`.
class PostgresLink {
public:
    /// No error quotes the URL, which may hold a password.
    PostgresLink(const std::string& url, const std::string& application_name);

    std::vector<Row> run(const std::string& statement, const std::vector<Value>& parameters);

    /// Statements without parameters, in one round trip.
    void run_script(const std::string& statements);

    /// The payloads of other sessions' NOTIFYs that have arrived.
    std::vector<std::string> take_notices();

    int socket() const { return PQsocket(connection_.get()); }
    bool broken() const { return broken_; }
    bool in_transaction() const { return PQtransactionStatus(connection_.get()) != PQTRANS_IDLE; }

private:
    using Result = std::unique_ptr<PGresult, decltype(&PQclear)>;

    const std::string& prepared(const std::string& statement, const std::vector<Oid>& types);
    Result await(int sent);
    [[noreturn]] void give_up(const std::string& why);

    std::unique_ptr<PGconn, decltype(&PQfinish)> connection_{nullptr, PQfinish};
    std::map<std::pair<std::string, std::vector<Oid>>, std::string> statements_;
    bool broken_ = false;
};

}  // namespace berth::store
