#include "cli/bench/floor.hpp"

#include "base/process/owned_process.hpp"
#include "storage/reflink.hpp"
#include "vmm/registry/runtime_choice.hpp"
#include "worker/templates/base_snapshots.hpp"

namespace berth::cli::benchmark {
namespace {

Task<> restore(const vmm::Context& context, vmm::Runtime& runtime, storage::SnapshotFiles snapshot, Path directory,
               BareVm& bare) {
    const Shape shape = snapshot.verify(SnapshotType::full).shape;
    std::filesystem::create_directories(directory);
    storage::reflink(snapshot.disk(), directory / "disk");
    storage::share_modules(storage::modules_in(snapshot.directory()), directory);
    bare.space = network::Namespace::create(0);

    const Clock::time_point start = Clock::now();
    bare.vm = co_await runtime.launch({.id = VmId::generate(),
                                       .shape = shape,
                                       .directory = directory,
                                       .disk = directory / "disk",
                                       .memory = snapshot.memory(),
                                       .state = snapshot.state(),
                                       .tap = std::move(bare.space.tap),
                                       .network_namespace = bare.space.handle.get(),
                                       .bare = true});
    bare.link = std::make_shared<channel::Link>(context.executor, context.tasks);
    bare.link->plug(co_await bare.vm->connect_guest(after(60s)));
    co_await bare.link->greeted(after(60s));
    bare.start_millis = millis_since(start);
}

Task<> note_time(const BareVm& bare, double& millis) {
    millis = bare.start_millis;
    co_return;
}

}  // namespace

Floor::Floor(server::Config config, Path data_dir) : config_(std::move(config)), data_dir_(std::move(data_dir)) {
    const Path bases = worker::BaseSnapshots::directory_in(storage::Pool::root_in(data_dir_));
    for (const std::string& name : list_directory(bases)) {
        if (name.ends_with(worker::BaseSnapshots::shape_suffix({}))) snapshot_ = bases / name;
    }
    if (snapshot_.empty()) throw Error(Code::failed_precondition, "there is no base snapshot in " + bases.string());
}

Task<> Floor::run(Executor executor, std::int64_t count, Use use) const {
    const storage::SnapshotFiles snapshot(snapshot_);
    const RuntimeInfo saved_by = snapshot.verify(SnapshotType::full).runtime;
    TaskGroup tasks(executor);
    Threads threads(1);
    const vmm::Context context{executor, tasks, threads, group_of(installation_of(data_dir_))};
    const vmm::RuntimeOptions options{saved_by.name, saved_by.accelerator, config_.vmm_programs, config_.cache_dir};
    const auto runtime =
        vmm::make_runtime(context, vmm::RuntimePlan::make(options, data_dir_).candidates.at(0).program);

    const Path scratch = storage::Pool::root_in(data_dir_) / "floor";
    std::vector<BareVm> vms(count);
    std::optional<Error> error;
    for (std::size_t i = 0; i < vms.size() && !error; ++i)
        error = co_await attempt(restore(context, *runtime, snapshot, scratch / std::to_string(i), vms[i]));
    if (!error) error = co_await attempt(use(executor, vms));

    for (BareVm& bare : vms) {
        if (bare.link) bare.link->close("measured");
        if (bare.vm) co_await bare.vm->kill();
    }
    co_await tasks.join(after(10s));
    std::filesystem::remove_all(scratch);
    if (error) throw Error(*error);
}

void Floor::with_vms(std::int64_t count, const Use& use) const {
    run_event_loop([&](Executor executor) { return run(std::move(executor), count, use); });
}

double Floor::measure() const {
    double millis = 0;
    with_vms(1, [&](const Executor&, std::vector<BareVm>& vms) { return note_time(vms[0], millis); });
    return millis;
}

}  // namespace berth::cli::benchmark
