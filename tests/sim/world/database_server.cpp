#include "world/database_server.hpp"

#include "store/schema/migrations.hpp"
#include "store/sql/keyring.hpp"

namespace berth::sim {
namespace {

/// It is always within a transaction, which only a durable commit ends.
class SharedDatabase {
public:
    SharedDatabase() {
        std::string pattern = std::filesystem::temp_directory_path() / "berth-sim-XXXXXX";
        if (::mkdtemp(pattern.data()) == nullptr) throw system_error("make a directory for the key file");
        directory_ = pattern;
        sql_->keyring = std::make_shared<store::Keyring>(directory_ / "master.key");
        store::migrate(*sql_);
        for (const store::Row& row : sql_->run("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN "
                                               "('schema_versions', 'authorities')"))
            tables_.push_back(row.text());
        sql_->run("BEGIN");
    }
    SharedDatabase(const SharedDatabase&) = delete;
    SharedDatabase& operator=(const SharedDatabase&) = delete;

    ~SharedDatabase() {
        std::error_code ignored;
        std::filesystem::remove_all(directory_, ignored);
    }

    store::Sql& emptied() {
        for (const std::string& table : tables_) sql_->run("DELETE FROM " + table);
        sql_->run("COMMIT");
        sql_->run("BEGIN");
        return *sql_;
    }

private:
    std::unique_ptr<store::Sql> sql_ = store::open_sqlite(":memory:");
    Path directory_;
    std::vector<std::string> tables_;
};

store::Sql& empty_database() {
    static SharedDatabase only;
    return only.emptied();
}

bool changes_rows(const std::string& statement) {
    const bool writes =
        statement.starts_with("INSERT") || statement.starts_with("UPDATE") || statement.starts_with("DELETE");
    const std::string_view start = std::string_view(statement).substr(0, 24);
    return writes && !start.contains(" nodes") && !start.contains(" replicas") && !start.contains(" claims");
}

}  // namespace

class DatabaseServer::Client final : public store::Sql {
public:
    Client(DatabaseServer& server, Process& process) : server_(server), sql_(server.sql_), process_(process) {
        keyring = sql_.keyring;
    }

    std::vector<store::Row> run(const std::string& statement, const std::vector<store::Value>& parameters) override {
        changed_ = changed_ || changes_rows(statement);
        if (statement.starts_with("SAVEPOINT")) ended_before_ = ended_.size();
        if (statement.starts_with("ROLLBACK TO")) ended_.resize(ended_before_);
        constexpr std::size_t finished_at = 5;
        if (statement.starts_with("INSERT INTO operations") &&
            std::holds_alternative<std::int64_t>(parameters.at(finished_at)))
            ended_.push_back(OperationId::parse(std::get<std::string>(parameters[0])));
        return sql_.run(statement, parameters);
    }

    bool has_table(const std::string& name) override { return sql_.has_table(name); }
    void begin_read() override { require_reach(); }

    void begin_write(store::Commit commit) override {
        require_reach();
        sql_.run("SAVEPOINT batch");
        open_ = commit;
        changed_ = false;
        ended_.clear();
    }

    void commit() override {
        World& world = server_.world_;
        if (changed_) world.boundary(process_);
        require_reach();
        if (changed_ && world.rough && world.one_in(200)) {
            world.trace("a commit of " + process_.name() + " fails");
            throw store::out_of_reach();
        }
        sql_.run("RELEASE batch");
        if (std::exchange(open_, std::nullopt) == store::Commit::durable) {
            sql_.run("COMMIT");
            sql_.run("BEGIN");
        }
        if (!changed_) return;
        server_.news_.rows_changed = true;
        std::ranges::copy(ended_, std::back_inserter(server_.news_.ended));
        world.boundary(process_);
    }

    // NOLINTNEXTLINE(bugprone-exception-escape): the savepoint is there, so neither statement can fail.
    void roll_back() noexcept override {
        if (!std::exchange(open_, std::nullopt)) return;
        sql_.run("ROLLBACK TO batch");
        sql_.run("RELEASE batch");
    }

    void vacuum() override { sql_.vacuum(); }

private:
    void require_reach() const {
        if (!process_.alive || server_.is_out_for(process_)) throw store::out_of_reach();
    }

    DatabaseServer& server_;
    store::Sql& sql_;
    Process& process_;
    std::optional<store::Commit> open_;
    bool changed_ = false;
    std::vector<OperationId> ended_;
    std::size_t ended_before_ = 0;
};

/// Like PostgreSQL's, it delivers to the sender too, and after a gap says that anything may have been missed.
class DatabaseServer::Listener final : public store::Notices {
public:
    using Receiving = std::pair<Process*, Receiver>;

    Listener(DatabaseServer& server, Process& process, Receiver receive)
        : server_(server), own_(std::make_shared<Receiving>(&process, std::move(receive))) {
        server_.listeners_.push_back(own_);
        deliver(server_, own_, *own_->first, everything, server_.world_.latency(1ms));
    }

    void send(std::string topic) override {
        if (!own_->first->alive) return;
        for (const std::weak_ptr<Receiving>& listener : server_.listeners_)
            deliver(server_, listener, *own_->first, topic, server_.world_.latency(5ms));
    }

private:
    static void deliver(DatabaseServer& server, const std::weak_ptr<Receiving>& listener, Process& sender,
                        const std::string& topic, Duration delay) {
        const std::shared_ptr<Receiving> known = listener.lock();
        if (!known) return;
        server.world_.schedule(delay, known->first, [&server, listener, &sender, topic] {
            const std::shared_ptr<Receiving> receiver = listener.lock();
            if (!receiver || !receiver->first->alive) return;
            const bool is_missed = server.is_out_for(sender) || server.is_out_for(*receiver->first);
            is_missed ? deliver(server, listener, sender, everything, 1s) : receiver->second(topic);
        });
    }

    DatabaseServer& server_;
    std::shared_ptr<Receiving> own_;
};

DatabaseServer::DatabaseServer(World& world) : world_(world), sql_(empty_database()) {}

bool DatabaseServer::is_out_for(const Process& process) const {
    return std::ranges::any_of(out_until_, [&](const auto& outage) {
        return (outage.first.empty() || outage.first == process.name()) && outage.second > world_.elapsed();
    });
}

std::unique_ptr<store::Database> DatabaseServer::connect(Process& process) {
    std::vector<std::unique_ptr<store::Sql>> readers(2);
    std::ranges::generate(readers, [&] { return std::make_unique<Client>(*this, process); });
    return std::make_unique<store::Database>(process.get_executor(), std::make_unique<Client>(*this, process),
                                             std::move(readers));
}

std::unique_ptr<store::Notices> DatabaseServer::open_notices(Process& process, store::Notices::Receiver receive) {
    return std::make_unique<Listener>(*this, process, std::move(receive));
}

void DatabaseServer::lose_power() {
    sql_.run("ROLLBACK");
    sql_.run("BEGIN");
    news_.rows_changed = true;
}

}  // namespace berth::sim
