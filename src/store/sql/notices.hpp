// Tells the other replicas that something has been written.
#pragma once

#include "store/sql/sql.hpp"

namespace berth::store {

class Notices {
public:
    using Receiver = std::function<void(const std::string& topic)>;

    /// The topic that stands for any that may have been missed.
    static constexpr const char* everything = "*";

    virtual ~Notices() = default;

    /// A topic is one short line of ASCII.
    virtual void send(std::string topic) = 0;
};

/// By PostgreSQL's LISTEN and NOTIFY. `receive` is called on `executor`.
std::unique_ptr<Notices> open_postgres_notices(std::string url, Executor executor, Notices::Receiver receive);

}  // namespace berth::store
