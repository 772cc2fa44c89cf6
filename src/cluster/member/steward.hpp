// Runs a worker's VMs for the replicas: carries out their errands, accounts for memory, and holds the VMs still while
// there is no lease.
#pragma once

#include "cluster/member/snapshot_cache.hpp"
#include "cluster/member/streams.hpp"

namespace berth::cluster {

struct StewardOptions {
    double memory_overcommit = 1;
    std::int64_t cache_bytes = 0;
};

class Steward {
public:
    Steward(const Executor& executor, worker::HostWorker& worker, StewardOptions options);

    std::function<void()> on_status;   ///< It may have changed.
    std::function<void()> on_trouble;  ///< There is something in the stock for a replica to look at.

    /// Pauses the VMs that an earlier process left.
    Task<> adopt();
    void set_node(worker::NodeInfo node);

    Status status() const;
    std::int64_t epoch() const { return epoch_; }

    /// Ends the epoch, and pauses every VM.
    void fence();
    Task<Holdings> holdings();

    /// Resumes the VMs that are ordered, and destroys the rest of `reported`.
    void begin(std::int64_t epoch, const Holdings& reported, const std::vector<Order>& orders);

    void set_roster(Roster roster);
    const Roster& roster() const { return roster_; }

    /// In errands.cpp.
    Task<json::value> serve(std::string name, Errand errand, Streams& streams);
    void notice(const std::string& name, const json::value& body);

    Jobs& jobs() { return jobs_; }
    SnapshotCache& cache() { return cache_; }

    /// The VMs that are alive, but for the pooled ones.
    std::set<VmId> residents() const;

private:
    struct Vm {
        bool alive = false;
        bool spare = false;
        bool governed = false;
        std::int64_t memory_mib = 0;
        std::int64_t uses = 0;
        std::string death;
    };

    void require_current(const Errand& errand) const;
    Task<json::value> carry_out(std::string name, Errand errand);
    Task<json::value> launch(std::string name, Errand errand);
    Task<> make_room(VmId vm, std::int64_t memory_mib, bool spare);
    Task<> end_vm(VmId vm, bool keep_disk);
    Task<> govern(VmId vm, Grant grant);
    Task<> reap(VmId vm, std::int64_t uses, bool keep_disk);
    Task<std::vector<StockItem>> stock();
    Task<> adopt_one(VmId vm);
    Task<> hold_still(VmId vm);
    Task<> obey(Order order, std::int64_t epoch, bool wanted);
    void note_death(const VmId& vm, const std::string& why);

    worker::HostWorker& worker_;
    StewardOptions options_;
    TaskGroup tasks_;
    std::map<VmId, Vm> vms_;
    Jobs jobs_;
    SnapshotCache cache_{worker_, jobs_, options_.cache_bytes};
    std::optional<worker::NodeInfo> node_;
    std::int64_t epoch_ = 0;
    Roster roster_;
};

}  // namespace berth::cluster
