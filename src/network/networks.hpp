// What the networks of a worker's VMs share, and namespaces made ahead of need.
#pragma once

#include <deque>

#include "base/subprocess.hpp"
#include "network/firewall.hpp"
#include "network/leaf_issuer.hpp"
#include "network/namespace.hpp"

namespace berth::network {

constexpr const char* gateway_program = "berth-gateway";

class Networks {
public:
    /// `installation` marks the gateways and the firewall's table, so that servers find their own and no others.
    Networks(Executor loop, TaskGroup& background, Threads& workers, const std::string& installation, Options settings);

    Task<Namespace> take_namespace();

    /// Starts a gateway, with the descriptors of `gateway_fd`. It blocks.
    Subprocess start_gateway(const VmId& vm, std::vector<int> descriptors);

    /// The gateway that an earlier server left for a VM. One of another version is ended instead.
    std::optional<Subprocess> take_survivor(const VmId& vm);

    /// Once no VM is left: ends every gateway, and removes the firewall's table. It blocks.
    void close();

    Executor executor;
    TaskGroup& tasks;
    Threads& threads;
    const Options options;
    LeafIssuer issuer;
    ControlServices* control = nullptr;

private:
    Task<> refill();

    std::string name_prefix_;
    Firewall firewall_;
    std::map<std::string, MarkedProcess> survivors_;
    std::deque<Namespace> spare_;
    bool refilling_ = false;
};

}  // namespace berth::network
