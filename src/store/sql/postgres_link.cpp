#include "store/sql/postgres_link.hpp"

#include <poll.h>

#include <array>

#include "base/text.hpp"

namespace berth::store {
namespace {

constexpr auto reply_time = 20s;
constexpr std::size_t max_prepared = 500;
constexpr Oid bigint_type = 20;
constexpr Oid text_type = 25;
constexpr auto number_types = std::to_array<Oid>({bigint_type, 21, 23, 1700});

// PostgreSQL's text can hold neither a NUL nor what is not UTF-8. A value with such bytes is stored after this mark,
// in base64.
constexpr char escape_mark = '\1';

std::string escaped(const std::string& text) {
    return is_utf8(text) && !text.contains('\0') && !text.starts_with(escape_mark) ? text
                                                                                   : escape_mark + to_base64(text);
}

Value value_at(const PGresult* result, int row, int column) {
    if (PQgetisnull(result, row, column) != 0) return {};
    const std::string_view text(PQgetvalue(result, row, column), PQgetlength(result, row, column));
    if (std::ranges::count(number_types, PQftype(result, column)) != 0) return parse_integer(text).value_or(0);
    return text.starts_with(escape_mark) ? from_base64(text.substr(1)).value_or("") : std::string(text);
}

/// Numbers the parameters, and has text columns sort by their bytes, as SQLite's do.
std::string in_dialect(const std::string& statement) {
    std::string text;
    int parameters = 0;
    for (const char c : statement) {
        text += c == '?' ? "$" + std::to_string(++parameters) : std::string(1, c);
        if (text.ends_with(" TEXT")) text += R"( COLLATE "C")";
    }
    return text;
}

std::string one_line(const char* message) {
    return printable(split(trim(message == nullptr ? "" : message), '\n')[0], 500);
}

Code code_of_state(std::string_view state) {
    if (state == "53100") return Code::capacity_unavailable;
    // The classes of connections, conflicts, resources, the operator's intervention and the system, and a standby.
    for (const char* passing : {"08", "40", "53", "57", "58", "25006", "25P03"}) {
        if (state.starts_with(passing)) return Code::service_unavailable;
    }
    return Code::internal;
}

}  // namespace

PostgresLink::PostgresLink(const std::string& url, const std::string& application_name) {
    PQconninfoOption* parsed = PQconninfoParse(url.c_str(), nullptr);
    if (parsed == nullptr)
        throw Error(
            Code::invalid_request,
            "the database's URL is not valid: expected postgresql://USER:PASSWORD@HOST:PORT/NAME, with %-escapes");
    PQconninfoFree(parsed);
    // The URL can override those before it.
    const std::array<const char*, 6> names{"connect_timeout", "target_session_attrs", "dbname",
                                           "client_encoding", "application_name",     nullptr};
    const std::array<const char*, 6> values{"5", "read-write", url.c_str(), "UTF8", application_name.c_str(), nullptr};
    connection_.reset(PQconnectdbParams(names.data(), values.data(), 1));
    if (PQstatus(connection_.get()) != CONNECTION_OK || PQsetnonblocking(connection_.get(), 1) != 0)
        give_up(one_line(PQerrorMessage(connection_.get())));
    PQsetNoticeProcessor(connection_.get(), [](void*, const char*) {}, nullptr);
    if (const char* encoding = PQparameterStatus(connection_.get(), "server_encoding");
        encoding == nullptr || encoding != std::string_view("UTF8"))
        throw Error(Code::failed_precondition, "the database must have the encoding UTF8");
    // So that the server soon notices a host that has gone, and frees its lock.
    run_script("SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5");
    // A statement is planned once, perhaps while its table is empty, and must stay quick as that grows.
    run_script("SET enable_seqscan = off; SET jit = off");
    if (const std::string wait = run("SHOW synchronous_commit", {}).at(0).text(); wait == "off" || wait == "local")
        run_script("SET synchronous_commit = on");
}

void PostgresLink::give_up(const std::string& why) {
    broken_ = true;
    throw Error(Code::service_unavailable, "the database is out of reach: " + why, Reason::database_unavailable);
}

PostgresLink::Result PostgresLink::await(int sent) {
    PGconn* connection = connection_.get();
    if (broken_) give_up("the connection was lost");
    if (sent == 0) give_up(one_line(PQerrorMessage(connection)));
    const Deadline deadline = after(reply_time);
    Result last(nullptr, PQclear);
    for (;;) {
        const int unsent = PQflush(connection);
        if (unsent == 0 && PQisBusy(connection) == 0) {
            PGresult* next = PQgetResult(connection);
            if (next == nullptr) break;
            last.reset(next);
            continue;
        }
        if (Clock::now() > deadline) give_up("it has not answered for " + format_duration(reply_time));
        pollfd socket{PQsocket(connection), static_cast<short>(unsent > 0 ? POLLIN | POLLOUT : POLLIN)};
        if (unsent < 0 || (::poll(&socket, 1, 500) > 0 && PQconsumeInput(connection) == 0))
            give_up(one_line(PQerrorMessage(connection)));
    }
    if (PQstatus(connection) != CONNECTION_OK) give_up(one_line(PQerrorMessage(connection)));
    const ExecStatusType status = PQresultStatus(last.get());
    if (status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK) return last;
    const Code code = code_of_state(one_line(PQresultErrorField(last.get(), PG_DIAG_SQLSTATE)));
    const std::string why = one_line(PQresultErrorField(last.get(), PG_DIAG_MESSAGE_PRIMARY));
    if (code == Code::service_unavailable) give_up(why);
    throw Error(code, "database: " + why);
}

std::vector<std::string> PostgresLink::take_notices() {
    PGconn* connection = connection_.get();
    if (PQconsumeInput(connection) == 0) give_up(one_line(PQerrorMessage(connection)));
    std::vector<std::string> payloads;
    while (const std::unique_ptr<PGnotify, void (*)(void*)> notice{PQnotifies(connection), PQfreemem}) {
        if (notice->be_pid != PQbackendPID(connection)) payloads.emplace_back(notice->extra);
    }
    return payloads;
}

void PostgresLink::run_script(const std::string& statements) {
    await(broken_ ? 0 : PQsendQuery(connection_.get(), statements.c_str()));
}

const std::string& PostgresLink::prepared(const std::string& statement, const std::vector<Oid>& types) {
    if (const auto found = statements_.find({statement, types}); found != statements_.end()) return found->second;
    if (statements_.size() >= max_prepared) {
        run_script("DEALLOCATE ALL");
        statements_.clear();
    }
    const std::string name = "s" + std::to_string(statements_.size());
    await(PQsendPrepare(connection_.get(), name.c_str(), in_dialect(statement).c_str(), static_cast<int>(types.size()),
                        types.data()));
    return statements_[{statement, types}] = name;
}

std::vector<Row> PostgresLink::run(const std::string& statement, const std::vector<Value>& parameters) {
    if (broken_) give_up("the connection was lost");
    std::vector<Oid> types(parameters.size(), bigint_type);
    std::vector<std::string> texts(parameters.size());
    std::vector<const char*> values(parameters.size());
    for (std::size_t i = 0; i < parameters.size(); ++i) {
        if (const auto* number = std::get_if<std::int64_t>(&parameters[i])) {
            values[i] = (texts[i] = std::to_string(*number)).c_str();
        } else if (const auto* text = std::get_if<std::string>(&parameters[i])) {
            values[i] = (texts[i] = escaped(*text)).c_str();
            types[i] = text_type;
        } else {
            types[i] = 0;
        }
    }
    const Result result =
        await(PQsendQueryPrepared(connection_.get(), prepared(statement, types).c_str(),
                                  static_cast<int>(values.size()), values.data(), nullptr, nullptr, 0));
    std::vector<Row> rows(PQntuples(result.get()));
    for (int row = 0; row < PQntuples(result.get()); ++row) {
        for (int column = 0; column < PQnfields(result.get()); ++column)
            rows[row].values.push_back(value_at(result.get(), row, column));
    }
    return rows;
}

}  // namespace berth::store
