// The one database of a world, which is a real SQLite in memory, and the notices between its clients. A transaction
// runs at one instant, so all processes can share one connection.
#pragma once

#include <map>

#include "store/sql/database.hpp"
#include "store/sql/notices.hpp"
#include "world/world.hpp"

namespace berth::sim {

class DatabaseServer {
public:
    /// It starts empty, but for the schema and the root CA, which all worlds of this program share since they are slow
    /// to make. So only one world can exist at a time.
    explicit DatabaseServer(World& world);

    /// For the checks, between steps.
    store::Sql& sql() const { return sql_; }

    std::unique_ptr<store::Database> connect(Process& process);
    std::unique_ptr<store::Notices> open_notices(Process& process, store::Notices::Receiver receive);

    /// For one machine, or without a name for all.
    void cut_off(const std::string& machine, Duration duration) { out_until_[machine] = world_.elapsed() + duration; }
    void heal() { out_until_.clear(); }

    /// Undoes the relaxed commits since the last durable one.
    void lose_power();

    /// What has been committed since the checks last looked.
    struct News {
        bool rows_changed = false;  ///< Other than those of leases and claims.
        std::vector<OperationId> ended;
    };
    News take_news() { return std::exchange(news_, {}); }

private:
    class Client;
    class Listener;

    bool is_out_for(const Process& process) const;

    World& world_;
    store::Sql& sql_;
    std::map<std::string, Duration> out_until_;
    std::vector<std::weak_ptr<std::pair<Process*, store::Notices::Receiver>>> listeners_;
    News news_;
};

}  // namespace berth::sim
