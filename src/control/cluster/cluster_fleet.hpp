// The workers of a cluster, as one of its replicas sees them.
#pragma once

#include "control/cluster/gate.hpp"
#include "control/cluster/membership.hpp"
#include "store/notices.hpp"

namespace berth::control {

struct ClusterOptions {
    std::string database;
    std::string address;  ///< At which workers reach this replica.
    Millis lease{};

    /// Given the token that follows from the master key, returns the one to use.
    std::function<std::string(std::string)> join_token;
};

class ClusterFleet final : public Fleet {
public:
    ClusterFleet(Executor executor, Fd listener, ClusterOptions options)
        : executor_(std::move(executor)), listener_(std::move(listener)), options_(std::move(options)) {}

    Task<> open(FleetServices services) override;
    Task<> start() override;
    Task<std::set<VmId>> detach() override;
    const Release& base() const override;
    bool has_worker() const override { return any_suits(nodes_, {}); }
    bool is_stalled(const Placement& place, const VmId& vm) const override;
    Site site_of(const Sandbox& sandbox) override;
    Site choose(const Wishes& wishes) override;
    Reservation reserve(const Site& site, const Shape& shape) override { return reserve_anyway(site, shape); }
    void require_room(const Wishes& wishes, std::int64_t count) const override;
    std::optional<Reservation> promise(const Wishes& wishes) override;
    Reservation reserve_anyway(const Site& site, const Shape& shape) override;
    std::optional<Reservation> reserve_spare(const Site& site, const Shape& shape) override {
        return reserve(site, shape);
    }
    bool suits(const Site& site, const Wishes& wishes) const override;
    void require_current(store::Sql& sql, const Site& site) const override;

    // Each worker keeps its own account of memory, and has the last word on it.
    bool overbooked() const override { return false; }
    void enlist(const VmId& /*vm*/, const SandboxId& /*owner*/, Reservation /*memory*/) override {}

    Task<> stop(Site site, VmId vm) override { co_await site->stop(std::move(vm)); }
    Task<> destroy(Site site, VmId vm) override { co_await site->destroy(std::move(vm)); }
    Task<> remove_snapshot(SnapshotId id) override;
    Task<> forget_release(std::string digest) override;
    std::int64_t share_of(std::int64_t total) const override;
    PoolCounts counts_elsewhere(const PoolId& pool) const override;
    Task<std::vector<NodeStatus>> nodes() override;
    Task<> steer(Caller caller, std::string node, NodeVerb verb, DrainMode mode) override;

private:
    struct Chores {
        bool inspecting = false;
        bool wanted = false;
        Deadline due;
        bool tending = false;
    };

    Context& context() const { return services_->context; }

    // In upkeep.cpp.
    void receive(const std::string& topic);
    Task<> keep_up();
    Task<> tick();
    void follow_nodes(const std::vector<Node>& rows);
    Task<> follow_base(std::vector<Node> rows);
    Task<> take_over();
    Task<> tend(Node node);
    void inspect_soon(const std::shared_ptr<cluster::RemoteNode>& node);
    Task<> keep_inspecting(std::shared_ptr<cluster::RemoteNode> node);

    Executor executor_;
    Fd listener_;
    ClusterOptions options_;
    std::unique_ptr<FleetServices> services_;
    std::unique_ptr<Membership> membership_;
    std::unique_ptr<store::Notices> notices_;
    std::unique_ptr<Gate> gate_;
    RemoteNodes nodes_;
    std::vector<Replica> replicas_;
    std::map<std::string, Chores> chores_;
    Release base_;
    bool work_left_ = false;  ///< By a replica that has gone.
};

}  // namespace berth::control
