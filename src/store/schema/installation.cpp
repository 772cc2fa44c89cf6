#include "store/schema/installation.hpp"

#include "base/ids.hpp"
#include "store/schema/migrations.hpp"

namespace berth::store {
namespace {

std::string id_in(const Path& file) { return std::string(trim(read_file_if_present(file, kib).value_or(""))); }

std::int64_t copy_table(Sql& sqlite, Sql& to, const std::string& table) {
    for (std::int64_t count = 0, last = std::numeric_limits<std::int64_t>::min();;) {
        const std::vector<Row> rows =
            sqlite.run("SELECT rowid, * FROM " + table + " WHERE rowid > ? ORDER BY rowid LIMIT 1000", {last});
        if (rows.empty()) return count;
        const std::string insert = "INSERT INTO " + table + " VALUES (" +
                                   join(std::vector<std::string>(rows[0].values.size() - 1, "?"), ", ") + ")";
        for (const Row& row : rows) to.run(insert, {row.values.begin() + 1, row.values.end()});
        count += std::ssize(rows);
        last = rows.back().integer().value_or(0);
    }
}

}  // namespace

std::string installation_in(Sql& sql) {
    if (!sql.has_table("installation")) return "";
    const std::vector<Row> rows = sql.run("SELECT id FROM installation");
    return rows.empty() ? "" : rows[0].text();
}

void migrate_and_pair(Sql& sql, const Path& file) {
    // The id waits under this name until the database has it, so that a crash between the two looks like no mismatch.
    const Path offered = file.string() + ".new";
    const std::string stored = installation_in(sql);
    const std::string own = id_in(file);
    if (own != stored && (!own.empty() || id_in(offered) != stored))
        throw Error(Code::failed_precondition,
                    std::string(stored.empty() ? "the database is empty, and is not"
                                               : "the database is another installation's, and not") +
                        " the one that " + file.parent_path().string() +
                        " belongs to: check --database and --data-dir");
    migrate(sql);
    if (!own.empty()) return;
    if (stored.empty()) {
        const std::string id = new_uuid();
        replace_file(offered, id + "\n");
        transact(sql, [&] { sql.run("INSERT INTO installation VALUES (?)", {id}); });
    }
    std::filesystem::rename(offered, file);
    sync_path(file.parent_path());
}

void migrate_unpaired(Sql& sql) {
    migrate(sql);
    transact(sql, [&] {
        if (installation_in(sql).empty()) sql.run("INSERT INTO installation VALUES (?)", {new_uuid()});
    });
}

std::int64_t copy_rows(Sql& sqlite, Sql& to) {
    std::int64_t total = 0;
    for (const Row& table : sqlite.run("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE "
                                       "'sqlite%' AND name NOT IN ('schema_versions', 'needs_vacuum')"))
        total += copy_table(sqlite, to, table.text());
    return total;
}

}  // namespace berth::store
