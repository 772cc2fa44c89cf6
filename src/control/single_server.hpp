// A cluster of one: the control plane and one worker in the same process, connected in memory. There are no leases, so
// however long the server is away, its VMs run on.
#pragma once

#include "cluster/agent/member.hpp"
#include "control/deployment.hpp"

namespace berth::control {

struct OwnWorkerOptions {
    double memory_overcommit = 1;
    std::int64_t cache_bytes = 0;
};

class SingleServer final : public Deployment {
public:
    SingleServer(const Executor& executor, store::Database& database, Options options, worker::Worker& worker,
                 OwnWorkerOptions worker_options)
        : Deployment(executor, database, {}, std::move(options)), worker_(worker), worker_options_(worker_options) {}

    Task<> open(AdminKeySource admin_key) override;
    Task<> start() override;
    Task<std::set<VmId>> stop(Deadline deadline) override;

private:
    Task<std::shared_ptr<cluster::Connection>> dial();

    worker::Worker& worker_;
    OwnWorkerOptions worker_options_;
    std::shared_ptr<cluster::WorkerNode> node_;
    std::unique_ptr<cluster::Member> member_;
};

}  // namespace berth::control
