// TCP between machines. Bytes arrive in order, however late, or else the connection is reset and loses them.
#pragma once

#include "cluster/connection.hpp"
#include "world/world.hpp"

namespace berth::sim {

class Network {
public:
    using Acceptor = std::function<void(std::shared_ptr<cluster::Connection>)>;

    explicit Network(World& world) : world_(world) {}

    /// A process has the name of its machine, which is also its address.
    void listen(Process& process, Acceptor accept) { listeners_[process.name()] = {&process, std::move(accept)}; }

    /// The other side knows the caller as `node`, as if by its certificate.
    Task<std::shared_ptr<cluster::Connection>> dial(Process& from, std::string node, std::string address);

    /// Holds all that `from` sends to `to`.
    void block(const std::string& from, const std::string& to, Duration duration);

    /// Resets the connections of a machine.
    void reset(const std::string& machine);

    void heal() { blocked_until_.clear(); }

private:
    struct Flow;
    class Socket;

    bool is_blocked(const std::string& from, const std::string& to) const;
    void pump(const std::shared_ptr<Flow>& flow, Duration delay);

    World& world_;
    std::map<std::string, std::pair<Process*, Acceptor>> listeners_;
    std::map<std::pair<std::string, std::string>, Duration> blocked_until_;
    std::vector<std::weak_ptr<Flow>> flows_;
};

}  // namespace berth::sim
