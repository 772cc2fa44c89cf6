// A single server's own worker, with the VMs that are alive: whose they are, and the memory promised to them.
#pragma once

#include "control/fleet.hpp"
#include "store/database.hpp"

namespace berth::control {

class LocalFleet final : public Fleet {
public:
    LocalFleet(store::Database& database, worker::HostWorker& worker, double memory_overcommit)
        : database_(database), worker_(worker), overcommit_(memory_overcommit) {}

    Task<> open(FleetServices services) override;
    Task<> start() override;
    Task<std::set<VmId>> detach() override;
    const Release& base() const override { return node_->base; }
    bool is_stalled(const Placement& /*place*/, const VmId& vm) const override {
        return std::ranges::count(worker_.stalled_vms(), vm) != 0;
    }
    Site site_of(const Sandbox& /*sandbox*/) override { return site(); }
    Site choose(const Wishes& /*wishes*/) override { return site(); }
    Reservation reserve(const Site& site, const Shape& shape) override;
    void require_room(const Wishes& wishes, std::int64_t count) const override;
    std::optional<Reservation> promise(const Wishes& wishes) override;
    Reservation reserve_anyway(const Site& site, const Shape& shape) override;
    std::optional<Reservation> reserve_spare(const Site& site, const Shape& shape) override;
    bool overbooked() const override { return committed_mib_ + spare_mib_ > limit_mib(); }
    bool suits(const Site& /*site*/, const Wishes& /*wishes*/) const override { return true; }
    void require_current(store::Sql& /*sql*/, const Site& /*site*/) const override {}
    void enlist(const VmId& vm, const SandboxId& owner, Reservation memory) override;
    Task<> stop(Site site, VmId vm) override;
    Task<> destroy(Site site, VmId vm) override;
    Task<> remove_snapshot(SnapshotId id) override { return worker_.remove_snapshot(std::move(id)); }
    Task<> forget_release(std::string digest) override;
    Task<std::vector<NodeStatus>> nodes() override;
    Task<> steer(Caller caller, std::string node, NodeVerb verb, DrainMode mode) override;

private:
    struct Member {
        SandboxId owner;
        Reservation memory;
    };

    Site site() const { return {{std::shared_ptr<void>(), &worker_}, node_}; }
    std::int64_t limit_mib() const;
    static Reservation book(std::int64_t& account, std::int64_t cost);
    void note_death(const VmId& vm, const std::string& why);

    // After a restart, in recovery.cpp.
    Task<> recover();
    Task<> adopt(Sandbox sandbox);

    store::Database& database_;
    worker::HostWorker& worker_;
    double overcommit_;
    std::unique_ptr<FleetServices> services_;
    std::shared_ptr<worker::NodeInfo> node_ = std::make_shared<worker::NodeInfo>();
    std::int64_t committed_mib_ = 0;
    std::int64_t spare_mib_ = 0;
    std::map<VmId, Member> members_;
};

}  // namespace berth::control
