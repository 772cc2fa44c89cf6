// What the networks of a worker's VMs share, and namespaces made ahead of need.
#pragma once

#include <deque>

#include "base/process/cgroups.hpp"
#include "network/firewall.hpp"
#include "network/leaf_issuer.hpp"
#include "network/namespace.hpp"

namespace berth::network {

constexpr const char* gateway_program = "berth-gateway";

class Supervisor;

class Networks {
public:
    /// `installation` marks the gateways and the firewall's table, so that servers find their own and no others.
    Networks(Executor loop, TaskGroup& background, Threads& workers, const Cgroups& cgroups,
             const std::string& installation, Options settings);

    Task<Namespace> take_namespace();

    /// Starts a gateway, with the descriptors of `gateway_fd`. It blocks.
    Subprocess start_gateway(const VmId& vm, const Path& directory, std::vector<int> descriptors);

    /// In a VM's directory. It is named by the version, so a gateway of another one has no record, and is ended.
    static Path gateway_record(const Path& directory);

    static std::string gateway_cgroup(const VmId& vm) { return vm.str() + "-gateway"; }

    void lease_until(Deadline end);

    /// Once no gateway is left: removes the firewall's table. It blocks.
    void close() { firewall_.remove(); }

    Executor executor;
    TaskGroup& tasks;
    Threads& threads;
    const Options options;
    LeafIssuer issuer;
    ControlServices* control = nullptr;
    std::optional<Millis> lease_ends;             ///< As in a gateway's Configuration.
    std::list<std::weak_ptr<Supervisor>> leased;  ///< Those that are told of each renewal.

private:
    Task<> refill();
    Task<> guard_firewall();

    const Cgroups& cgroups_;
    std::string installation_;
    Firewall firewall_;
    std::deque<Namespace> spare_;
    bool refilling_ = false;
};

}  // namespace berth::network
