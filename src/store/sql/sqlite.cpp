#include <sqlite3.h>

#include <map>

#include "store/sql/sql.hpp"

namespace berth::store {
namespace {

constexpr std::size_t max_cached_statements = 200;

class Sqlite final : public Sql {
public:
    explicit Sqlite(const Path& file) {
        // SQLite gives its side files the mode of this one.
        if (file != ":memory:" && !std::filesystem::exists(file)) write_file(file, "");
        sqlite3* opened = nullptr;
        const int status = sqlite3_open_v2(file.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
        connection_.reset(opened);
        require(status);
        sqlite3_busy_timeout(opened, 10'000);
        require(sqlite3_exec(opened, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY",
                             nullptr, nullptr, nullptr));
    }

    std::vector<Row> run(const std::string& text, const std::vector<Value>& parameters) override {
        sqlite3_stmt* statement = prepare(text);
        const ScopeExit reset([statement] {
            sqlite3_reset(statement);
            sqlite3_clear_bindings(statement);
        });
        int index = 0;
        for (const Value& value : parameters) {
            ++index;
            if (const auto* number = std::get_if<std::int64_t>(&value))
                require(sqlite3_bind_int64(statement, index, *number));
            if (const auto* string = std::get_if<std::string>(&value)) {
                require(sqlite3_bind_text64(statement, index, string->data(), string->size(), nullptr, SQLITE_UTF8));
            }
        }
        std::vector<Row> rows;
        for (int status = 0; (status = sqlite3_step(statement)) != SQLITE_DONE;) {
            if (status != SQLITE_ROW) require(status);
            rows.push_back(read_row(statement));
        }
        return rows;
    }

    bool has_table(const std::string& name) override {
        return !run("SELECT 1 FROM sqlite_master WHERE name = ?", {name}).empty();
    }

    void begin_read() override { run("BEGIN", {}); }

    void begin_write(Commit commit) override {
        if (commit != commits_)
            require(
                sqlite3_exec(connection_.get(),
                             commit == Commit::durable ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL",
                             nullptr, nullptr, nullptr));
        commits_ = commit;
        run("BEGIN", {});
    }

    void commit() override { run("COMMIT", {}); }

    void roll_back() noexcept override { sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr); }

    void vacuum() override {
        // The copy may not fit in memory.
        require(sqlite3_exec(connection_.get(), "PRAGMA temp_store = FILE", nullptr, nullptr, nullptr));
        const ScopeExit back(
            [this] { sqlite3_exec(connection_.get(), "PRAGMA temp_store = MEMORY", nullptr, nullptr, nullptr); });
        run("VACUUM", {});
        require(sqlite3_wal_checkpoint_v2(connection_.get(), nullptr, SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr));
    }

private:
    using Statement = std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)>;

    static Row read_row(sqlite3_stmt* statement) {
        Row row;
        for (int column = 0; column < sqlite3_column_count(statement); ++column) {
            const int type = sqlite3_column_type(statement, column);
            if (type == SQLITE_NULL) {
                row.values.emplace_back();
            } else if (type == SQLITE_INTEGER) {
                row.values.emplace_back(static_cast<std::int64_t>(sqlite3_column_int64(statement, column)));
            } else {
                const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
                row.values.emplace_back(std::string(text, sqlite3_column_bytes(statement, column)));
            }
        }
        return row;
    }

    sqlite3_stmt* prepare(const std::string& text) {
        if (const auto found = statements_.find(text); found != statements_.end()) return found->second.get();
        if (statements_.size() >= max_cached_statements) statements_.clear();
        sqlite3_stmt* statement = nullptr;
        require(
            sqlite3_prepare_v3(connection_.get(), text.c_str(), -1, SQLITE_PREPARE_PERSISTENT, &statement, nullptr));
        statements_.emplace(text, Statement(statement, sqlite3_finalize));
        return statement;
    }

    void require(int status) const {
        if (status == SQLITE_OK) return;
        throw Error(status == SQLITE_FULL ? Code::capacity_unavailable : Code::internal,
                    std::string("database: ") + sqlite3_errmsg(connection_.get()));
    }

    std::unique_ptr<sqlite3, decltype(&sqlite3_close_v2)> connection_{nullptr, sqlite3_close_v2};
    std::map<std::string, Statement> statements_;
    Commit commits_ = Commit::durable;
};

}  // namespace

std::unique_ptr<Sql> open_sqlite(const Path& file) { return std::make_unique<Sqlite>(file); }

}  // namespace berth::store
