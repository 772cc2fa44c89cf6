#include "server/database.hpp"

#include "model/node.hpp"
#include "server/data_dir.hpp"
#include "store/schema/installation.hpp"
#include "store/schema/migrations.hpp"
#include "store/sql/keyring.hpp"

namespace berth::server {
namespace {

namespace fs = std::filesystem;

/// Closing it takes its log in, so that it is one file.
void set_aside(const DataDir& data, const Path& key_file) {
    {
        const std::unique_ptr<store::Sql> sql = store::open_sqlite(data.database());
        sql->keyring = std::make_shared<store::Keyring>(key_file);
        store::migrate_and_pair(*sql, data.installation());
    }
    if (fs::exists(data.database().string() + "-wal"))
        throw Error(Code::conflict, "another program has " + data.database().string() + " open");
    fs::rename(data.database(), data.moved_database());
    sync_path(data.root);
}

/// The old file stays as a record, and no server will take it for this installation's again.
void finish_move(const DataDir& data) {
    if (fs::exists(data.moved_database()))
        store::open_sqlite(data.moved_database())->run("UPDATE installation SET id = 'moved'");
    fs::remove(data.moving());
}

}  // namespace

std::unique_ptr<store::Database> open_database(const Executor& executor, const Config& config) {
    const DataDir data{config.data_dir};
    const bool embedded = config.database.empty();
    if (!embedded && fs::exists(data.database()))
        throw Error(Code::failed_precondition,
                    data.root.string() +
                        " keeps its state in SQLite: run `berth database move` first, or leave --database out");
    if (embedded && !fs::exists(data.database()) && fs::exists(data.installation()))
        throw Error(
            Code::failed_precondition,
            data.root.string() +
                " has been in use, and has no berth.db: name its PostgreSQL with --database, or restore a backup");
    const auto keyring = std::make_shared<store::Keyring>(config.key_file);
    const auto with_keys = [&](std::unique_ptr<store::Sql> sql) {
        sql->keyring = keyring;
        return sql;
    };
    const auto open = [&] {
        return with_keys(embedded ? store::open_sqlite(data.database()) : store::open_postgres(config.database));
    };
    const auto open_readers = [&] {
        std::vector<std::unique_ptr<store::Sql>> readers(std::clamp<std::size_t>(core_count(), 2, 8));
        std::ranges::generate(readers, open);
        return readers;
    };
    if (config.role == "api") {
        const Millis patience = replica_lease_time(config.cluster.lease) / 2;
        std::unique_ptr<store::Sql> shared = with_keys(store::open_shared_postgres(config.database, patience));
        store::migrate_unpaired(*shared);
        store::load_keys(*shared);
        auto database = std::make_unique<store::Database>(executor, std::move(shared), open_readers());
        // Until this replica is a member, a newer one's migration cannot evict it.
        database->set_guard(store::require_known_schema);
        return database;
    }
    std::unique_ptr<store::Sql> writer = open();
    if (!embedded && fs::exists(data.moving()) && store::installation_in(*writer).empty())
        throw Error(Code::failed_precondition,
                    "the move to the database was cut short: run `berth database move` again");
    store::migrate_and_pair(*writer, data.installation());
    store::load_keys(*writer);
    if (!embedded && fs::exists(data.moving())) finish_move(data);
    return std::make_unique<store::Database>(executor, std::move(writer), open_readers());
}

std::int64_t move_database(const Config& config) {
    const DataDir data{config.data_dir};
    if (config.database.empty()) throw Error(Code::invalid_request, "name the PostgreSQL to move to, with --database");
    data.create();
    if (!fs::exists(data.database()) && !fs::exists(data.moved_database()))
        throw Error(Code::not_found, data.root.string() + " has no SQLite database");
    if (data.running_server())
        throw Error(Code::conflict,
                    "the server is running: end it with SIGTERM, which leaves sandboxes running, or `berth down`");
    const Fd claim = data.claim();
    const std::unique_ptr<store::Sql> target = store::open_postgres(config.database);
    if (const std::string id = store::installation_in(*target); !id.empty()) {
        const bool own = id == trim(read_file_if_present(data.installation()).value_or(""));
        throw Error(Code::conflict,
                    own ? "that database holds this installation already" : "that database holds another installation");
    }
    if (!fs::exists(data.database()) && !fs::exists(data.moving()))
        throw Error(Code::conflict, "this installation has been moved already, and " + data.moved_database().string() +
                                        " is out of date");

    target->keyring = std::make_shared<store::Keyring>(config.key_file);
    store::migrate(*target);

    // First the file goes, so that there is no moment at which a server could start on either.
    replace_file(data.moving(), "");
    if (fs::exists(data.database())) set_aside(data, config.key_file);
    std::int64_t rows = 0;
    store::transact(*target, [&] { rows = store::copy_rows(*store::open_sqlite(data.moved_database()), *target); });
    finish_move(data);
    return rows;
}

}  // namespace berth::server
