// A worker on another host, for one job. The worker keeps the VMs and snapshots that this has named for as long as it
// lives, and all its calls belong to one epoch.
//
// On a worker that is lost, a call that only takes something away succeeds, and any other throws `node_lost`.
#pragma once

#include "cluster/remote_node.hpp"

namespace berth::cluster {

class RemoteWorker final : public worker::Worker {
public:
    explicit RemoteWorker(std::shared_ptr<RemoteNode> node) : node_(std::move(node)), job_(++node_->last_job) {}
    RemoteWorker(const RemoteWorker&) = delete;
    RemoteWorker& operator=(const RemoteWorker&) = delete;
    ~RemoteWorker() override;

    RemoteNode& node() const { return *node_; }

    /// 0 before the first call.
    std::int64_t epoch() const { return epoch_; }

    /// Counts the memory until the next VM has started.
    void book(std::int64_t memory_mib);

    /// The worker may act for the grant's sandbox, while this lives.
    void vouch_for(const Grant& grant);

    Task<std::vector<StockItem>> stock();
    Task<> reap(StockItem item, bool keep_disk);

    Task<Placement> start(worker::StartRequest request) override;
    Task<> unpack_disk(VmId vm, SnapshotId snapshot, std::int64_t disk_mib, bool with_volumes) override;
    Task<> make_disk(VmId vm, std::int64_t disk_mib, worker::Content content) override;
    Task<> give_volumes(VmId vm, std::vector<VolumeMount> mounts) override;
    Task<bool> keep_volume(VmId vm, SnapshotId saved, std::size_t index, SnapshotId to) override;
    Task<std::string> warm_release(Release release) override;
    Task<> forget_release(std::string digest) override;
    Task<> boot(VmId vm, Shape shape, channel::Identity identity) override;
    Task<> assign(VmId vm, channel::Identity identity) override;
    Task<> govern(VmId vm, Grant grant) override;
    Task<> pause(VmId vm) override;
    Task<> resume(VmId vm) override;
    Task<> shut_down(VmId vm) override;
    Task<> stop(VmId vm) override;
    Task<> destroy(VmId vm) override;
    Task<worker::SnapshotResult> snapshot(worker::SnapshotRequest request) override;
    Task<> copy_snapshot(SnapshotId from, SnapshotId to, SnapshotType type) override;
    Task<> remove_snapshot(SnapshotId snapshot) override;
    Task<bool> has_snapshot(SnapshotId snapshot) override;
    Task<> upload_snapshot(Shelf shelf, SnapshotId snapshot) override;
    Task<> download_snapshot(Shelf shelf, SnapshotId snapshot) override;
    Task<std::unique_ptr<channel::Stream>> open(VmId vm, channel::Request request) override;
    Task<Stats> stats(VmId vm) override;
    Task<ConsoleTail> console(VmId vm) override;
    Task<Busy> last_busy(VmId vm) override;

private:
    Error lost() const;
    Task<std::shared_ptr<Wire>> reach();
    Task<json::value> ask(std::string name, VmId vm, json::value arguments);
    Task<json::value> order(std::string name, VmId vm, std::vector<SnapshotId> snapshots, json::value arguments);
    Task<json::value> take_away(std::string name, VmId vm, std::vector<SnapshotId> snapshots, json::value arguments);
    void unbook();

    std::shared_ptr<RemoteNode> node_;
    std::int64_t job_;
    std::int64_t epoch_ = 0;
    std::int64_t booked_mib_ = 0;
    std::map<SandboxId, std::multimap<SandboxId, Grant>::iterator> guests_;
};

}  // namespace berth::cluster
