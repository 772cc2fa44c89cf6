// Tells the other replicas that something has been written, by PostgreSQL's LISTEN and NOTIFY.
#pragma once

#include <mutex>
#include <set>
#include <thread>

#include "store/sql.hpp"

namespace berth::store {

class PostgresLink;

class Notices {
public:
    /// The topic that stands for any that may have been missed.
    static constexpr const char* everything = "*";

    /// `receive` is called on `executor`.
    Notices(std::string url, Executor executor, std::function<void(const std::string&)> receive);

    /// A topic is one short line of ASCII.
    void send(std::string topic);

private:
    void keep_listening(const std::stop_token& stop);
    void converse(PostgresLink& link, const std::stop_token& stop);

    std::string url_;
    Executor executor_;
    std::function<void(const std::string&)> receive_;
    Fd alarm_;
    std::mutex mutex_;
    std::set<std::string> unsent_;
    std::jthread thread_;
};

}  // namespace berth::store
