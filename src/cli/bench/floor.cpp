#include "cli/bench/floor.hpp"

#include "storage/reflink.hpp"
#include "vmm/qemu.hpp"
#include "worker/base_snapshots.hpp"

namespace berth::cli {
namespace {

Task<> restore_once(Executor executor, storage::SnapshotFiles snapshot, Path scratch, double& elapsed) {
    const storage::Manifest manifest = snapshot.verify(SnapshotType::full);
    TaskGroup tasks(executor);
    Threads threads(1);
    const auto runtime = vmm::make_qemu_runtime(
        executor, tasks, threads, {"floor", manifest.runtime.version, manifest.runtime.accelerator == "kvm"});
    const Path disk = scratch / "disk";
    std::filesystem::remove(disk);
    storage::reflink(snapshot.disk(), disk);

    const network::Namespace space = network::Namespace::create();
    const Clock::time_point start = Clock::now();
    const auto vm = co_await runtime->launch({VmId::generate(),
                                              manifest.shape,
                                              scratch,
                                              disk,
                                              snapshot.memory(),
                                              snapshot.state(),
                                              {},
                                              -1,
                                              space.tap.get(),
                                              true});
    const auto link = std::make_shared<channel::Link>(executor, co_await vm->connect_guest());
    link->start(tasks);
    co_await link->greeted(after(60s));
    elapsed = millis_since(start);

    link->close("measured");
    co_await vm->kill();
    co_await tasks.join(after(10s));
}

}  // namespace

Floor::Floor(const Path& data_dir) {
    const Path pool = storage::Pool::root_in(data_dir);
    const Path bases = worker::BaseSnapshots::directory_in(pool);
    for (const std::string& name : list_directory(bases)) {
        if (name.ends_with(worker::BaseSnapshots::shape_suffix({}))) snapshot_ = bases / name;
    }
    if (snapshot_.empty()) throw Error(Code::failed_precondition, "there is no base snapshot in " + bases.string());
    // Named like a VM's, so that a server removes it if this program is killed.
    scratch_ = worker::machine_files(pool, VmId::generate()).directory;
    std::filesystem::create_directory(scratch_);
}

Floor::~Floor() {
    std::error_code ignored;
    std::filesystem::remove_all(scratch_, ignored);
}

double Floor::measure() const {
    double elapsed = 0;
    run_event_loop([&](Executor executor) {
        return restore_once(std::move(executor), storage::SnapshotFiles(snapshot_), scratch_, elapsed);
    });
    return elapsed;
}

}  // namespace berth::cli
