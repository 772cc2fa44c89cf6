// Runs a worker's VMs for the replicas: it keeps the ledger of their memory, knows which are alive, and holds them
// still while the worker has no lease.
#pragma once

#include "cluster/agent/ledger.hpp"
#include "cluster/agent/snapshot_cache.hpp"

namespace berth::cluster {

struct AgentOptions {
    double memory_overcommit = 1;
    CacheOptions cache;

    /// The replicas can give this worker up and replace its sandboxes, so its VMs run only while it has a lease.
    bool leases = true;
};

class NodeAgent {
public:
    NodeAgent(TaskGroup& tasks, worker::Worker& worker, AgentOptions options);

    std::function<void()> on_status;               ///< The status may have changed.
    std::function<void(const VmId&)> on_admitted;  ///< The status has just come to count this VM.
    std::function<void()> on_trouble;              ///< There is a VM for a replica to look at.

    /// Takes note of the VMs that an earlier process left. With leases it pauses them, and otherwise they run on.
    Task<> adopt();
    void set_node(worker::NodeInfo node);
    const std::optional<worker::NodeInfo>& node() const { return node_; }

    Status status() const;

    /// 0 while the worker has no lease.
    std::int64_t fencing_token() const { return fencing_token_; }

    /// Gives the fencing token up, and pauses every VM.
    void fence();
    Task<Holdings> holdings();

    /// Under a new fencing token: resumes the VMs that are ordered, and destroys the rest of `reported`.
    void begin(std::int64_t fencing_token, const Holdings& reported, const std::vector<Order>& orders);

    /// Returns once that has been done.
    Task<> await_orders();

    void set_roster(Roster roster);
    const Roster& roster() const { return roster_; }

    /// Throws unless the request has the current fencing token, and comes from a replica that is still a member.
    void require_current(const WorkerRequest& request) const;

    Jobs& jobs() { return jobs_; }
    SnapshotCache& cache() { return cache_; }

    /// The VMs that are alive, but for the pooled ones.
    std::set<VmId> residents() const;

    // The caller has the VM's turn.
    void note_use(const VmId& vm) { ++vms_[vm].uses; }
    Task<Placement> start(worker::StartRequest request, bool overbook);
    Task<> boot(VmId vm, Shape shape, channel::Identity identity, bool overbook);
    Task<> assign(VmId vm, channel::Identity identity);
    Task<> apply_policy(VmId vm, EffectivePolicy effective);
    Task<> end_vm(VmId vm, bool keep_disk);

    /// Ends the VMM too, since a guest that has shut down is of no use. It can be repeated.
    Task<> shut_down(VmId vm);

    Task<std::vector<VmReport>> list_vms();

    /// Ends the VM, unless a job has used it since it was reported with `uses`.
    Task<> reap(VmId vm, std::int64_t uses, bool keep_disk);

private:
    struct Vm {
        bool alive = false;
        bool awaits_adoption = false;
        bool has_policy = false;
        bool ended_cleanly = false;
        std::int64_t uses = 0;
        std::string death;
        bool unadopted = false;
    };

    std::int64_t capacity_mib() const;
    bool is_alive(const VmId& vm) const { return vms_.contains(vm) && vms_.at(vm).alive; }
    Task<ScopeExit> admit(VmId vm, Shape shape, bool spare, bool overbook);
    void note_started(const VmId& vm);
    Task<> evict_spares();
    Task<> adopt_paused(VmId vm);
    Task<> take_over(VmId vm, bool paused);
    Task<> hold_still(VmId vm);
    Task<> obey(Order order, std::int64_t fencing_token, bool wanted);
    void note_death(const VmId& vm, const std::string& why);

    TaskGroup& tasks_;
    worker::Worker& worker_;
    AgentOptions options_;
    std::map<VmId, Vm> vms_;
    Ledger ledger_;
    Jobs jobs_;
    SnapshotCache cache_{clock_of(tasks_.executor()), worker_, jobs_, options_.cache};
    std::optional<worker::NodeInfo> node_;
    std::int64_t fencing_token_ = 0;
    Roster roster_;
    std::size_t open_orders_ = 0;
    Signal order_obeyed_;
};

}  // namespace berth::cluster
