// One of a cluster's replicas. Besides serving requests it keeps its own lease, watches those of the others, drains
// nodes, and takes over what other replicas have left.
#pragma once

#include "control/cluster/membership.hpp"
#include "control/deployment.hpp"
#include "store/sql/notices.hpp"

namespace berth::control {

struct ReplicaOptions {
    std::string address;  ///< At which workers reach this replica.
    std::function<std::unique_ptr<store::Notices>(store::Notices::Receiver)> open_notices;

    /// The replica has lost its lease, and the process has to end. It is called on the database's thread.
    std::function<void()> on_eviction;
};

class ClusterReplica final : public Deployment {
public:
    ClusterReplica(const Executor& executor, store::Database& database, Options options,
                   ReplicaOptions replica_options);

    /// After this, the caller hands workers' connections to `control().workers()`.
    Task<> open(AdminKeySource admin_key) override;
    Task<> start() override;
    Task<std::set<VmId>> stop(Deadline deadline) override;

private:
    void receive(const std::string& topic);
    Task<> keep_up();
    Task<> tick();
    Task<> take_over();
    Task<> tend(std::string node);

    Context& context_ = control().context();
    ReplicaOptions options_;
    Membership membership_;
    std::unique_ptr<store::Notices> notices_;
    std::vector<std::int64_t> replicas_;
    std::set<std::string> tending_;
    bool work_left_ = false;  ///< By a replica that has gone.
};

}  // namespace berth::control
