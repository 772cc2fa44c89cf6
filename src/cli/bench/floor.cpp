#include "cli/bench/floor.hpp"

#include "base/owned_process.hpp"
#include "storage/reflink.hpp"
#include "worker/base_snapshots.hpp"
#include "worker/runtime_choice.hpp"

namespace berth::cli {
namespace {

Task<> restore_once(Executor executor, Config config, storage::SnapshotFiles snapshot, Path scratch, double& elapsed) {
    const storage::Manifest manifest = snapshot.verify(SnapshotType::full);
    TaskGroup tasks(executor);
    Threads threads(1);
    const worker::RuntimeOptions options{manifest.runtime.name, manifest.runtime.accelerator, config.firecracker,
                                         config.cache_dir};
    const auto runtime =
        vmm::make_runtime({executor, tasks, threads, group_of(installation_of(config.data_dir))},
                          worker::RuntimePlan::make(options, config.data_dir).candidates.at(0).program);
    std::filesystem::remove_all(scratch);
    std::filesystem::create_directory(scratch);
    storage::reflink(snapshot.disk(), scratch / "disk");

    network::Namespace space = network::Namespace::create(0);
    const Clock::time_point start = Clock::now();
    const auto vm = co_await runtime->launch({.id = VmId::generate(),
                                              .shape = manifest.shape,
                                              .directory = scratch,
                                              .disk = scratch / "disk",
                                              .memory = snapshot.memory(),
                                              .state = snapshot.state(),
                                              .tap = std::move(space.tap),
                                              .network_namespace = space.handle.get(),
                                              .bare = true});
    const auto link = std::make_shared<channel::Link>(executor, tasks);
    link->plug(co_await vm->connect_guest(after(60s)));
    co_await link->greeted(after(60s));
    elapsed = millis_since(start);

    link->close("measured");
    co_await vm->kill();
    co_await tasks.join(after(10s));
}

}  // namespace

Floor::Floor(Config config) : config_(std::move(config)) {
    const Path pool = storage::Pool::root_in(config_.data_dir);
    const Path bases = worker::BaseSnapshots::directory_in(pool);
    for (const std::string& name : list_directory(bases)) {
        if (name.ends_with(worker::BaseSnapshots::shape_suffix({}))) snapshot_ = bases / name;
    }
    if (snapshot_.empty()) throw Error(Code::failed_precondition, "there is no base snapshot in " + bases.string());
    // Named like a VM's, so that a server removes it if this program is killed.
    scratch_ = worker::machine_files(pool, VmId::generate()).directory;
}

Floor::~Floor() {
    std::error_code ignored;
    std::filesystem::remove_all(scratch_, ignored);
}

double Floor::measure() const {
    double elapsed = 0;
    run_event_loop([&](Executor executor) {
        return restore_once(std::move(executor), config_, storage::SnapshotFiles(snapshot_), scratch_, elapsed);
    });
    return elapsed;
}

}  // namespace berth::cli
