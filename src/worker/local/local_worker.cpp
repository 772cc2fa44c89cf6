#include "worker/local/local_worker.hpp"

#include "base/log.hpp"
#include "base/process/owned_process.hpp"
#include "storage/reflink.hpp"
#include "storage/removal.hpp"
#include "worker/local/host.hpp"
#include "worker/templates/trust_archive.hpp"

namespace berth::worker {
namespace {

namespace fs = std::filesystem;

constexpr auto restore_time = 60s;
constexpr auto probe_time = 30s;

/// Leaves a twentieth, and at least 256 MiB, to the host and the server.
std::int64_t memory_for_vms() {
    const std::int64_t total = host_memory_mib();
    return total - std::max<std::int64_t>(total / 20, 256);
}

Task<> release_soon(std::weak_ptr<ScopeExit> turn) {
    co_await sleep_for(1s);
    if (const std::shared_ptr<ScopeExit> held = turn.lock()) held->run();
}

Placement placement_on(const RuntimeInfo& info) { return {std::string(local_node), info.name, info.accelerator, info}; }

template <class Identifier>
void collect_ids(const Path& directory, std::vector<Identifier>& ids) {
    for (const std::string& name : list_directory(directory)) {
        if (const auto id = Identifier::try_parse(name)) ids.push_back(*id);
    }
}

}  // namespace

LocalWorker::LocalWorker(const Executor& executor, WorkerOptions options)
    : options_(std::move(options)),
      tasks_(executor),
      replays_(executor),
      threads_(8 + (2 * core_count())),
      transfers_(options_.bucket ? 16 : 1),
      pool_(options_.data_dir, options_.disk_reserve),
      installation_(installation_of(options_.data_dir)),
      cgroups_(options_.data_dir, options_.cgroup_parent),
      networks_(executor, tasks_, threads_, cgroups_, installation_, options_.network),
      context_{executor, tasks_, threads_, pool_, cgroups_, networks_, options_.guest_timeout, own_vms_},
      vmm_context_{executor, tasks_, threads_, group_of(installation_), options_.tuning},
      empty_standbys_(context_, Standbys::Kind::empty, options_.standby_vmms, [this] { return !lacks_room(); }),
      loaded_standbys_(context_, Standbys::Kind::loaded, options_.standby_vmms, [this] { return !lacks_room(); }),
      starting_(2 * core_count()),
      memory_mib_(memory_for_vms()),
      available_mib_(available_memory_mib()),
      disk_room_(pool_.make_room()) {
    fs::create_directory(pool_.root() / "vms");
    fs::create_directory(pool_.root() / "snapshots");
    pool_.emptied(transit().filename().string());
    sync_path(pool_.root());
    std::vector<VmId> vms;
    collect_ids(pool_.root() / "vms", vms);
    survivors_ = end_all_but({vms.begin(), vms.end()});
    cgroups_.sweep();
    if (!cgroups_.obstacle().empty()) log::warn("VMs have no limits on CPU, memory or tasks: " + cgroups_.obstacle());
    tasks_.spawn("maintain the storage pool", maintain());
    tasks_.spawn("shrink the storage pool", shrink_pool());
    tasks_.spawn("watch the host's memory", relieve_memory());
}

std::map<VmId, Subprocess> LocalWorker::end_all_but(const std::set<VmId>& vms) const {
    std::map<VmId, Subprocess> vmms;
    std::set<pid_t> kept;
    for (const VmId& vm : vms) {
        const Path directory = files_of(vm).directory;
        std::optional<Subprocess> process = recorded_process(directory / vmm::process_record);
        if (!process) continue;
        kept.insert(process->pid());
        vmms.emplace(vm, std::move(*process));
        if (const auto gateway = recorded_process(network::Networks::gateway_record(directory)))
            kept.insert(gateway->pid());
    }
    for (const Subprocess& process : owned_processes(installation_)) {
        if (!kept.contains(process.pid())) end_process(process);
    }
    return vmms;
}

storage::SnapshotFiles LocalWorker::files_of(const SnapshotId& snapshot) const {
    return snapshot_files(pool_.root(), snapshot);
}

Task<> LocalWorker::choose_runtimes(vmm::RuntimePlan plan, BaseTemplate base,
                                    std::function<void(std::string)> progress) {
    std::vector<std::unique_ptr<vmm::Runtime>> others;
    for (const vmm::RuntimePlan::Candidate& candidate : plan.candidates) {
        const vmm::Program& program = candidate.program;
        if (!program.kvm && !runtimes_.empty()) break;
        if (!program.kvm) plan.require_emulation();
        auto runtime = co_await threads_.run([&] { return vmm::make_runtime(vmm_context_, program); });
        if (candidate.unproven && runtimes_.empty()) {
            progress("checking that a guest boots on " + program.name + " with KVM");
            BaseSnapshots booter(context_, *runtime, base);
            const std::optional<Error> error = co_await attempt(booter.probe(*runtime, probe_time));
            if (error && error->code() == Code::capacity_unavailable) throw Error(*error);
            vmm::RuntimePlan::note_probe(options_.data_dir, program, error ? error->what() : "");
            if (error) {
                plan.pass_over(program, error->what());
                continue;
            }
        }
        runtimes_.push_back(std::move(runtime));
        co_await threads_.run([&] {
            for (const vmm::Program& other :
                 vmm::RuntimePlan::keep_versions(program, options_.runtimes.cache_dir, options_.data_dir))
                others.push_back(vmm::make_runtime(vmm_context_, other));
        });
    }
    if (runtimes_.empty()) throw Error(Code::failed_precondition, "no guest boots: " + plan.why_not_preferred);
    std::ranges::move(others, std::back_inserter(runtimes_));
    const bool on_kvm = runtimes_[0]->info().accelerator == "kvm";
    if (on_kvm) vmm::RuntimePlan::note_kvm(options_.data_dir);
    if (!on_kvm) {
        log::warn("KVM is not usable: " + plan.why_not_kvm);
        log::warn(
            "guests are emulated, which is slow and is not a security boundary: use it for development and CI only");
    } else if (!plan.why_not_preferred.empty()) {
        log::warn("falling back to " + runtimes_[0]->info().name + ": " + plan.why_not_preferred);
    }
}

Task<NodeInfo> LocalWorker::prepare(std::function<void(std::string)> progress, BaseRegistry* registry) {
    const auto from_thread = [&](std::string step) {
        context_.executor.execute([progress, step = std::move(step)] { progress(step); });
    };
    vmm::RuntimePlan plan =
        co_await threads_.run([&] { return vmm::RuntimePlan::make(options_.runtimes, options_.data_dir); });
    const BaseInstaller installer(
        pool_.root(), cached_base_template(options_.runtimes.cache_dir, options_.base_revision), from_thread);
    if (registry != nullptr) co_await share_base(*registry, installer);
    BaseTemplate base = co_await threads_.run([&, root = networks_.control->root_certificate()] {
        return installer.install(trust_archive(pool_.root(), root));
    });
    co_await choose_runtimes(std::move(plan), base, progress);
    NodeInfo node{placement_on(runtimes_[0]->info()),
                  {.name = "base", .tags = {"latest"}, .digest = base.digest, .created_at = base.built_at}};
    node.has_packs = true;
    node.cores = static_cast<std::int64_t>(core_count());
    for (const auto& runtime : runtimes_) node.runtimes.push_back(runtime->info());
    for (Standbys* standbys : {&empty_standbys_, &loaded_standbys_}) standbys->serve(*runtimes_[0], base.boot.modules);
    bases_ = std::make_unique<BaseSnapshots>(context_, *runtimes_[0], std::move(base));
    co_await threads_.run([&] { bases_->drop_stale(); });
    progress("preparing the base snapshot");
    // A full disk must not keep the server from starting, since deleting sandboxes is the cure.
    try {
        co_await bases_->acquire(node.base, {}, 0);
    } catch (const Error& error) {
        if (error.code() != Code::capacity_unavailable) throw;
        log::warn(error.what());
    }
    co_return node;
}

Task<Inventory> LocalWorker::inventory() {
    Inventory found;
    co_await threads_.run([&] {
        collect_ids(pool_.root() / "vms", found.disks);
        collect_ids(pool_.root() / "snapshots", found.snapshots);
    });
    std::erase_if(found.disks, [this](const VmId& vm) { return own_vms_.contains(vm); });
    for (const auto& [vm, process] : survivors_) found.alive.push_back(vm);
    co_return found;
}

std::shared_ptr<Machine> LocalWorker::take_survivor(const VmId& vm) {
    auto survivor = survivors_.extract(vm);
    if (!survivor) return nullptr;
    return std::make_shared<Machine>(context_, vm, files_of(vm),
                                     vmm::adopt(vmm_context_, std::move(survivor.mapped()), files_of(vm).directory));
}

Task<bool> LocalWorker::adopt(VmId vm, bool paused) {
    const std::shared_ptr<Machine> machine = take_survivor(vm);
    if (!machine) co_return false;
    if (const std::optional<Error> error = co_await attempt(machine->reconnect(paused))) {
        log::warn("cannot adopt " + vm.str() + ": " + error->what());
        co_await machine->kill();
        co_return false;
    }
    enlist(vm, machine);
    co_return true;
}

void LocalWorker::enlist(const VmId& vm, std::shared_ptr<Machine> machine) {
    machine->watch([this, vm, dead = machine.get()](const std::string& why) {
        const auto found = machines_.find(vm);
        if (found == machines_.end() || found->second.get() != dead) return;
        machines_.erase(found);
        on_failure_(vm, why);
    });
    machines_[vm] = std::move(machine);
}

std::shared_ptr<Machine> LocalWorker::live(const VmId& vm) const {
    const auto found = machines_.find(vm);
    if (found == machines_.end()) throw channel::channel_lost("the sandbox's VM is not running");
    return found->second;
}

vmm::Runtime& LocalWorker::runtime_for(const SnapshotId& snapshot, const storage::Manifest& manifest) const {
    std::vector<RuntimeInfo> all;
    all.reserve(runtimes_.size());
    for (const auto& runtime : runtimes_) all.push_back(runtime->info());
    vmm::Runtime& runtime = *runtimes_.at(&best_for(manifest.runtime, all) - all.data());
    std::optional<std::string> why = incompatibility(manifest.runtime, runtime.info());
    if (std::cmp_not_equal(manifest.agent_version, channel::protocol_version))
        why = "its agent speaks a version that this server does not know";
    if (!why) return runtime;
    throw Error(Code::failed_precondition, "the memory of snapshot " + snapshot.str() + " cannot be restored: " + *why,
                Reason::snapshot_incompatible);
}

Task<> LocalWorker::restore(const StartRequest& request, Placement& placement) {
    BaseSnapshots::Lease source{files_of(request.snapshot), {}};
    if (request.snapshot.empty()) {
        source = co_await bases_->acquire(request.release, request.shape,
                                          storage::volumes_in(files_of(request.vm).directory).size());
    }
    const ScopeExit with_siblings = siblings_.enter(request.snapshot);
    // The turn only keeps a burst from thrashing the CPUs. A guest that dawdles must not keep it from others.
    const auto turn = std::make_shared<ScopeExit>(co_await starting_.acquire());
    tasks_.spawn("pace the starts", release_soon(turn));
    vmm::Runtime* runtime = runtimes_[0].get();
    RuntimeInfo shown = runtime->info();
    if (!request.snapshot.empty()) {
        const storage::Manifest manifest =
            co_await threads_.run([&] { return source.files.verify(SnapshotType::full); });
        runtime = &runtime_for(request.snapshot, manifest);
        shown = carried_over(manifest.runtime, runtime->info());
    }
    const std::shared_ptr<Machine> machine = co_await launch(request, *runtime, source, shown);
    if (request.identity && siblings_.has_others(request.snapshot)) {
        tasks_.spawn("let a clone run", siblings_.let_run_together(request.snapshot, machine));
    } else {
        machine->let_run();
    }
    // Under emulation, a VMM's first command takes several times as long as the next.
    if (request.spare) co_await attempt(warm_up_commands(*machine, request.release.config));
    enlist(request.vm, machine);
    if (!source.without_service.empty()) {
        turn->run();
        co_await run_service(*machine, request.release);
        co_await machine->apply_policy({});
    }
    placement = placement_on(shown);
}

Task<std::shared_ptr<Machine>> LocalWorker::launch(const StartRequest& request, vmm::Runtime& runtime,
                                                   const BaseSnapshots::Lease& lease, RuntimeInfo shown) {
    const storage::SnapshotFiles& source = lease.files;
    const RuntimeInfo usual = runtime.info();
    const bool is_usual = shown.devices == usual.devices && shown.cpu_baseline == usual.cpu_baseline;
    for (Standbys* standbys : {&loaded_standbys_, &empty_standbys_}) {
        if (request.spare || !is_usual || (standbys == &loaded_standbys_ && !lease.is_still)) continue;
        std::optional<Standbys::Ready> standby = standbys->take(runtime, request.shape, source);
        if (!standby) continue;
        const std::shared_ptr<Machine> machine = co_await standbys->restore(std::move(*standby), request.vm, source);
        if (!machine) continue;
        const Millis time_limit = standbys == &loaded_standbys_ ? Standbys::answer_time : restore_time;
        const std::optional<Error> error = co_await attempt(machine->welcome(shown, request.identity, time_limit));
        if (!error) co_return machine;
        // A guest that has been waiting may have died of that.
        if (standbys == &empty_standbys_) throw Error(*error);
        log::warn(std::string("passing over a guest that was loaded ahead: ") + error->what());
        co_await threads_.run([&] { storage::remove_tree(files_of(request.vm).directory); });
    }
    const MachineFiles files = files_of(request.vm);
    co_await threads_.run([&] {
        fs::create_directory(files.directory);
        storage::reflink(source.disk(), files.disk());
        if (!request.snapshot.empty()) storage::copy_volumes(source.directory(), files.directory);
        storage::share_modules(storage::modules_in(source.directory()), files.directory);
        // A link, because clones share page cache only through one inode.
        fs::create_hard_link(source.memory(), files.memory());
    });
    vmm::VmSpec spec{request.vm, request.shape,   files.directory, files.disk(), files.memory(), source.state(),
                     {},         std::move(shown)};
    co_return co_await Machine::launch(context_, runtime, std::move(spec), request.identity, restore_time);
}

Task<Placement> LocalWorker::start(StartRequest request) {
    Placement placement;
    if (const std::optional<Error> error = co_await attempt(restore(request, placement))) {
        co_await destroy(request.vm);
        throw Error(*error);
    }
    co_return placement;
}

Task<> LocalWorker::boot(VmId vm, Shape shape, channel::Identity identity) {
    co_await stop(vm);
    enlist(vm, co_await boot_machine(context_, *runtimes_[0], vm, shape, bases_->base().boot, std::move(identity),
                                     boot_time));
}

Task<> LocalWorker::assign(VmId vm, channel::Identity identity) { co_await live(vm)->refresh(std::move(identity)); }

Task<> LocalWorker::apply_policy(VmId vm, EffectivePolicy effective) {
    // One that has died has no network.
    if (machines_.contains(vm)) co_await live(vm)->apply_policy(std::move(effective));
}

Task<> LocalWorker::pause(VmId vm) { co_await live(vm)->pause(); }

Task<> LocalWorker::resume(VmId vm) { co_await live(vm)->resume(); }

Task<> LocalWorker::shut_down(VmId vm) { co_await live(vm)->shut_down(); }

Task<> LocalWorker::end_vmm(VmId vm) {
    const auto running = machines_.extract(vm);
    const std::shared_ptr<Machine> machine = running ? running.mapped() : take_survivor(vm);
    if (machine) co_return co_await machine->kill();
    // A start that failed halfway may have left one.
    co_await threads_.run([&] {
        if (const auto process = recorded_process(files_of(vm).directory / vmm::process_record)) end_process(*process);
        cgroups_.remove(files_of(vm).cgroup().str());
    });
}

Task<> LocalWorker::stop(VmId vm) {
    co_await end_vmm(vm);
    // The VM has stopped, whatever happens to its files.
    const std::optional<Error> error = co_await attempt(threads_.run([files = files_of(vm)] {
        // It is gone if a delete was cut short.
        if (fs::exists(files.disk())) files.make_disk_durable();
        files.clear_run();
    }));
    if (error) log::error(error->what());
}

Task<> LocalWorker::destroy(VmId vm) {
    if (vm.empty()) co_return;
    co_await end_vmm(vm);
    // If it has just died, its console may be on its way to the directory.
    co_await threads_.run([files = files_of(vm)] { storage::remove_tree(files.directory); });
    // Only now can that be done in place.
    if (auto saved = last_saved_.extract(vm))
        replays_.spawn("replay a journal", replay_soon(std::move(saved.mapped())));
}

Task<std::unique_ptr<channel::Stream>> LocalWorker::open(VmId vm, channel::Request request) {
    const std::shared_ptr<Machine> machine = live(vm);
    if (channel::has_agent_write(request.call)) co_await machine->end_trim();
    co_return machine->open(request);
}

Task<Stats> LocalWorker::stats(VmId vm) { co_return co_await live(vm)->stats(); }

Task<ConsoleTail> LocalWorker::console(VmId vm) {
    if (const auto machine = machines_.contains(vm) ? live(vm) : nullptr) co_return co_await machine->console();
    co_return co_await threads_.run(
        [&] { return decode<ConsoleTail>(read_file_if_present(files_of(vm).last_console(), mib).value_or("{}")); });
}

Task<Worker::Busy> LocalWorker::last_busy(VmId vm) { co_return co_await live(vm)->last_busy(); }

void LocalWorker::detach() {
    detached_ = true;
    for (const auto& [id, machine] : machines_) machine->detach();
}

Task<> LocalWorker::close(std::set<VmId> wanted) {
    detach();
    co_await both(empty_standbys_.close(), loaded_standbys_.close());
    co_await replays_.stop();
    const bool any_left = !end_all_but(wanted).empty();
    cgroups_.sweep(!any_left);
    if (any_left) co_return;
    pool_.close();
    networks_.close();
}

}  // namespace berth::worker
