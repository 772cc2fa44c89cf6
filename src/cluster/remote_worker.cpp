#include "cluster/remote_worker.hpp"

#include "cluster/remote_stream.hpp"

namespace berth::cluster {
namespace {

/// Enough for a worker to dial again.
constexpr auto reach_time = 2s;

// Well above the worker's own deadlines. These are for one that stays connected and never answers.
constexpr auto answer_time = 20s;
constexpr auto errand_time = 2h;

constexpr std::size_t max_placement = 8 * kib;

bool is_lost(const Error& error) { return error.detail("reason") == "node_lost"; }

}  // namespace

RemoteWorker::~RemoteWorker() {
    unbook();
    for (const auto& [sandbox, entry] : guests_) node_->guests.erase(entry);
    if (node_->jobs.erase(job_) != 0 && node_->wire)
        node_->wire->notify("release", to_json(Errand{node_->tenure.replica, job_}));
}

void RemoteWorker::book(std::int64_t memory_mib) {
    booked_mib_ += memory_mib;
    node_->booked_mib += memory_mib;
}

void RemoteWorker::unbook() { node_->booked_mib -= std::exchange(booked_mib_, 0); }

void RemoteWorker::vouch_for(const Grant& grant) {
    if (grant.sandbox.empty()) return;
    if (const auto old = guests_.extract(grant.sandbox)) node_->guests.erase(old.mapped());
    guests_[grant.sandbox] = node_->guests.emplace(grant.sandbox, grant);
}

Error RemoteWorker::lost() const {
    return {Code::failed_precondition, "the worker " + node_->row.name + " is lost", {{"reason", "node_lost"}}};
}

Task<std::shared_ptr<Wire>> RemoteWorker::reach() {
    RemoteNode& node = *node_;
    if (!co_await node.changed.wait_until([&] { return node.linked() || node.row.lost; }, after(reach_time)))
        throw unreachable("the worker " + node.row.name + " is out of reach");
    const std::int64_t current = node.row.lost ? node.row.epoch : node.status.epoch;
    if (epoch_ != 0 && epoch_ != current) throw stale_epoch();
    epoch_ = current;
    if (node.row.lost) throw lost();
    co_return node.wire;
}

Task<json::value> RemoteWorker::ask(std::string name, VmId vm, json::value arguments) {
    const std::shared_ptr<Wire> wire = co_await reach();
    const Errand errand{node_->tenure.replica, 0, epoch_, std::move(vm), {}, std::move(arguments)};
    co_return (co_await wire->call(std::move(name), {to_json(errand)}, after(answer_time))).body;
}

Task<json::value> RemoteWorker::order(std::string name, VmId vm, std::vector<SnapshotId> snapshots,
                                      json::value arguments) {
    const std::shared_ptr<Wire> wire = co_await reach();
    // Another replica may have taken its work over.
    if (Clock::now() > node_->tenure.until) throw unreachable("this replica has not renewed its lease");
    node_->jobs.insert(job_);
    std::erase(snapshots, SnapshotId());
    const Errand errand{node_->tenure.replica, job_, epoch_, std::move(vm), std::move(snapshots), std::move(arguments)};
    co_return (co_await wire->call(std::move(name), {to_json(errand)}, after(errand_time))).body;
}

Task<json::value> RemoteWorker::take_away(std::string name, VmId vm, std::vector<SnapshotId> snapshots,
                                          json::value arguments) {
    try {
        co_return co_await order(std::move(name), std::move(vm), std::move(snapshots), std::move(arguments));
    } catch (const Error& error) {
        if (!is_lost(error) || !node_->row.lost) throw;
    }
    co_return nullptr;
}

Task<std::vector<StockItem>> RemoteWorker::stock() {
    co_return from_json<std::vector<StockItem>>(co_await ask("stock", {}, list_of()));
}

Task<> RemoteWorker::reap(StockItem item, bool keep_disk) {
    co_await ask("reap", item.vm, list_of(item.uses, keep_disk));
}

Task<Placement> RemoteWorker::start(worker::StartRequest request) {
    vouch_for(request.release.warm_up);
    const ScopeExit shown([this] { unbook(); });
    auto placement = from_json<Placement>(
        co_await order("start", request.vm, {request.snapshot, request.release.disk}, list_of(request)));
    if (encode(placement).size() > max_placement)
        throw Error(Code::internal, "the worker has described itself at too great a length");
    placement.node_id = node_->row.id;
    co_return placement;
}

Task<> RemoteWorker::unpack_disk(VmId vm, SnapshotId snapshot, std::int64_t disk_mib, bool with_volumes) {
    return discard(order("unpack_disk", vm, {snapshot}, list_of(vm, snapshot, disk_mib, with_volumes)));
}

Task<> RemoteWorker::make_disk(VmId vm, std::int64_t disk_mib, worker::Content content) {
    return discard(order("make_disk", vm, {}, list_of(vm, disk_mib, content)));
}

Task<> RemoteWorker::give_volumes(VmId vm, std::vector<VolumeMount> mounts) {
    if (!mounts.empty()) co_await order("give_volumes", vm, {}, list_of(vm, mounts));
}

Task<bool> RemoteWorker::keep_volume(VmId vm, SnapshotId saved, std::size_t index, SnapshotId to) {
    const json::value arguments = list_of(vm, saved, static_cast<std::int64_t>(index), to);
    // A lost VM has nothing to keep, but what was saved is in the object store.
    co_return co_await (vm.empty() ? order("keep_volume", vm, {saved, to}, arguments)
                                   : take_away("keep_volume", vm, {to}, arguments)) == true;
}

Task<std::string> RemoteWorker::warm_release(Release release) {
    vouch_for(release.warm_up);
    const ScopeExit done([this] { unbook(); });
    const json::value objection = co_await order("warm_release", {}, {release.disk}, list_of(release));
    co_return from_json<std::optional<std::string>>(objection).value_or("");
}

Task<> RemoteWorker::forget_release(std::string digest) {
    return discard(take_away("forget_release", {}, {}, list_of(digest)));
}

Task<> RemoteWorker::boot(VmId vm, Shape shape, channel::Identity identity) {
    const ScopeExit shown([this] { unbook(); });
    co_await order("boot", vm, {}, list_of(vm, shape, identity));
}

Task<> RemoteWorker::assign(VmId vm, channel::Identity identity) {
    const ScopeExit shown([this] { unbook(); });
    co_await order("assign", vm, {}, list_of(vm, identity));
}

Task<> RemoteWorker::govern(VmId vm, Grant grant) {
    vouch_for(grant);
    // A worker that only seems lost may have returned through another replica, with the old grant.
    return discard(grant.sandbox.empty() ? take_away("govern", vm, {}, list_of(vm, grant))
                                         : order("govern", vm, {}, list_of(vm, grant)));
}

Task<> RemoteWorker::pause(VmId vm) { return discard(order("pause", vm, {}, list_of(vm))); }

Task<> RemoteWorker::resume(VmId vm) { return discard(order("resume", vm, {}, list_of(vm))); }

Task<> RemoteWorker::shut_down(VmId vm) { return discard(order("shut_down", vm, {}, list_of(vm))); }

Task<> RemoteWorker::stop(VmId vm) { return discard(take_away("stop", vm, {}, list_of(vm))); }

Task<> RemoteWorker::destroy(VmId vm) {
    if (!vm.empty()) co_await take_away("destroy", vm, {}, list_of(vm));
}

Task<worker::SnapshotResult> RemoteWorker::snapshot(worker::SnapshotRequest request) {
    co_return from_json<worker::SnapshotResult>(co_await order("snapshot", request.vm, {request.id}, list_of(request)));
}

Task<> RemoteWorker::copy_snapshot(SnapshotId from, SnapshotId to, SnapshotType type) {
    return discard(order("copy_snapshot", {}, {from, to}, list_of(from, to, type)));
}

Task<> RemoteWorker::remove_snapshot(SnapshotId snapshot) {
    // It is only a copy, which goes by itself in time.
    if (!snapshot.empty() && node_->wire) node_->wire->notify("drop_snapshot", to_json(snapshot));
    co_return;
}

Task<bool> RemoteWorker::has_snapshot(SnapshotId snapshot) {
    co_return co_await order("has_snapshot", {}, {snapshot}, list_of(snapshot)) == true;
}

Task<> RemoteWorker::upload_snapshot(Shelf shelf, SnapshotId snapshot) {
    return discard(order("upload_snapshot", {}, {snapshot}, list_of(shelf, snapshot)));
}

Task<> RemoteWorker::download_snapshot(Shelf shelf, SnapshotId snapshot) {
    return discard(order("download_snapshot", {}, {snapshot}, list_of(shelf, snapshot)));
}

Task<std::unique_ptr<channel::Stream>> RemoteWorker::open(VmId vm, channel::Request request) {
    const std::shared_ptr<Wire> wire = co_await reach();
    const Errand errand{node_->tenure.replica, 0, epoch_, vm, {}, list_of(request)};
    const auto number =
        from_json<std::int64_t>((co_await wire->call("open", {to_json(errand)}, after(answer_time))).body);
    co_return remote_stream(co_await boost::asio::this_coro::executor, wire, number);
}

Task<Stats> RemoteWorker::stats(VmId vm) { co_return from_json<Stats>(co_await ask("stats", vm, list_of(vm))); }

Task<ConsoleTail> RemoteWorker::console(VmId vm) {
    co_return from_json<ConsoleTail>(co_await ask("console", vm, list_of(vm)));
}

Task<worker::Worker::Busy> RemoteWorker::last_busy(VmId vm) {
    // As ages, since the two clocks need not agree.
    const auto ages = from_json<Busy>(co_await ask("last_busy", vm, list_of(vm)));
    const auto time_of = [](Timestamp age) { return now() - std::clamp<Timestamp>(age, 0, now()); };
    co_return Busy{time_of(ages.worked_at), time_of(ages.busy_at)};
}

}  // namespace berth::cluster
