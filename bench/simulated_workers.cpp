// Workers that join a real replica and speak its real protocol, and whose VMs are only names in a set.
//
// Usage: berth-simulated-workers COUNT HOST:PORT TOKEN_FILE
#include <csignal>
#include <iostream>

#include "cluster/member/member.hpp"

namespace berth {
namespace {

/// It can create and delete. It fails at anything else, so that no figure can rest on work that was skipped.
class SimulatedWorker final : public worker::HostWorker {
public:
    void on_failure(FailureHandler /*handler*/) override {}
    void use_services(network::ControlServices& /*services*/) override {}
    void lease_until(Deadline /*end*/) override {}
    void detach() override {}
    std::int64_t memory_mib() const override { return 512 * kib; }
    std::optional<Error> lacks_room() const override { return std::nullopt; }
    std::vector<VmId> stalled_vms() const override { return {}; }

    Task<worker::NodeInfo> prepare(std::function<void(std::string)> /*progress*/) override {
        co_return worker::NodeInfo{placement(), {.name = "base", .digest = "sha256:" + std::string(64, '0')}};
    }
    Task<worker::Inventory> inventory() override { co_return worker::Inventory{{vms_.begin(), vms_.end()}}; }
    Task<std::map<SnapshotId, std::int64_t>> snapshot_sizes() override {
        co_return std::map<SnapshotId, std::int64_t>();
    }
    Task<Placement> start(worker::StartRequest request) override {
        vms_.insert(request.vm);
        co_return placement();
    }
    Task<> govern(VmId vm, Grant /*grant*/) override {
        if (!vms_.contains(vm)) co_await refuse();
    }
    Task<> destroy(VmId vm) override {
        vms_.erase(vm);
        co_return;
    }

    // NOLINTBEGIN(readability-named-parameter,performance-unnecessary-value-param)
    Task<bool> adopt(VmId, bool) override { return refuse<bool>(); }
    Task<> unpack_disk(VmId, SnapshotId, std::int64_t, bool) override { return refuse(); }
    Task<> make_disk(VmId, std::int64_t, worker::Content) override { return refuse(); }
    Task<> give_volumes(VmId, std::vector<VolumeMount>) override { return refuse(); }
    Task<bool> keep_volume(VmId, SnapshotId, std::size_t, SnapshotId) override { return refuse<bool>(); }
    Task<std::string> warm_release(Release) override { return refuse<std::string>(); }
    Task<> forget_release(std::string) override { return refuse(); }
    Task<> boot(VmId, Shape, channel::Identity) override { return refuse(); }
    Task<> assign(VmId, channel::Identity) override { return refuse(); }
    Task<> pause(VmId) override { return refuse(); }
    Task<> resume(VmId) override { return refuse(); }
    Task<> shut_down(VmId) override { return refuse(); }
    Task<> stop(VmId) override { return refuse(); }
    Task<worker::SnapshotResult> snapshot(worker::SnapshotRequest) override { return refuse<worker::SnapshotResult>(); }
    Task<> copy_snapshot(SnapshotId, SnapshotId, SnapshotType) override { return refuse(); }
    Task<> remove_snapshot(SnapshotId) override { return refuse(); }
    Task<bool> has_snapshot(SnapshotId) override { return refuse<bool>(); }
    Task<> upload_snapshot(Shelf, SnapshotId) override { return refuse(); }
    Task<> download_snapshot(Shelf, SnapshotId) override { return refuse(); }
    Task<> evict_snapshot(SnapshotId) override { return refuse(); }
    Task<std::unique_ptr<channel::Stream>> open(VmId, channel::Request) override {
        return refuse<std::unique_ptr<channel::Stream>>();
    }
    Task<ConsoleTail> console(VmId) override { return refuse<ConsoleTail>(); }
    Task<Stats> stats(VmId) override { return refuse<Stats>(); }
    // NOLINTEND(readability-named-parameter,performance-unnecessary-value-param)

    /// Its guests do no work, so no periodic snapshot is due.
    Task<Busy> last_busy(VmId /*vm*/) override { co_return Busy(); }

private:
    static Placement placement() { return {"", "simulated", "simulated"}; }

    template <class T = void>
    static Task<T> refuse() {
        throw Error(Code::internal, "a simulated worker cannot do that");
    }

    std::set<VmId> vms_;
};

Task<> simulate(Executor executor, std::int64_t count, std::string address, std::string token) {
    Threads dialling(4);
    std::deque<SimulatedWorker> workers;
    std::deque<cluster::Member> members;
    for (std::int64_t i = 0; i < count; ++i) {
        const std::string name = "simulated-" + std::to_string(i);
        cluster::Credentials credentials = co_await cluster::join(dialling, address, token, name);
        co_await members
            .emplace_back(executor, dialling, workers.emplace_back(), std::move(credentials),
                          cluster::MemberOptions{name, {address}})
            .start();
    }
    co_await Signal().wait(never);
}

}  // namespace
}  // namespace berth

int main(int argc, char** argv) {
    std::ignore = std::signal(SIGPIPE, SIG_IGN);
    try {
        if (argc != 4) throw std::invalid_argument("usage: berth-simulated-workers COUNT HOST:PORT TOKEN_FILE");
        const std::string token(berth::trim(berth::read_file(argv[3])));
        berth::run_event_loop([&](const berth::Executor& executor) {
            return berth::simulate(executor, std::stoll(argv[1]), argv[2], token);
        });
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
    }
    return 1;
}
