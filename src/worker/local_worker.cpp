#include "worker/local_worker.hpp"

#include <thread>

#include "base/log.hpp"
#include "base/owned_process.hpp"
#include "storage/reflink.hpp"
#include "vmm/host_cpu.hpp"
#include "vmm/qemu.hpp"
#include "worker/host.hpp"
#include "worker/trust_archive.hpp"

namespace berth::worker {
namespace {

namespace fs = std::filesystem;

constexpr auto restore_time = 60s;
constexpr auto probe_time = 30s;
constexpr std::int64_t least_disk_room = 256 * mib;
constexpr std::int64_t least_free_memory_mib = 256;

std::size_t cores() { return std::max(std::thread::hardware_concurrency(), 1U); }

/// Leaves a twentieth, and at least 256 MiB, to the host and the server.
std::int64_t memory_for_vms() {
    const std::int64_t total = host_memory_mib();
    return total - std::max<std::int64_t>(total / 20, 256);
}

Task<> release_soon(std::weak_ptr<ScopeExit> turn) {
    co_await sleep_for(1s);
    if (const std::shared_ptr<ScopeExit> held = turn.lock()) held->run();
}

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
      threads_(8 + (2 * cores())),
      pool_(options_.data_dir, options_.disk_reserve),
      installation_(installation_of(options_.data_dir)),
      networks_(executor, tasks_, threads_, installation_, options_.network),
      context_{executor, tasks_, threads_, pool_, networks_, options_.guest_timeout},
      vmm_version_(vmm::qemu_version()),
      runtime_(make_runtime(false)),
      starting_(2 * cores()),
      memory_mib_(memory_for_vms()),
      disk_room_(pool_.make_room()) {
    fs::create_directory(pool_.root() / "vms");
    fs::create_directory(pool_.root() / "snapshots");
    sync_path(pool_.root());
    std::vector<VmId> vms;
    collect_ids(pool_.root() / "vms", vms);
    survivors_ = end_all_but({vms.begin(), vms.end()});
    tasks_.spawn("maintain the storage pool", maintain());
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

std::unique_ptr<vmm::Runtime> LocalWorker::make_runtime(bool kvm) {
    return vmm::make_qemu_runtime(context_.executor, tasks_, threads_, {installation_, vmm_version_, kvm});
}

storage::SnapshotFiles LocalWorker::files_of(const SnapshotId& snapshot) const {
    return storage::SnapshotFiles(pool_.root() / "snapshots" / snapshot.str());
}

Task<> LocalWorker::maintain() {
    while (!detached_) {
        std::int64_t room = 0;
        const auto error = co_await attempt(threads_.run([&] { room = pool_.make_room(); }));
        if (error && disk_room_ != 0) log::error(error->what());
        disk_room_ = room;
        for (const auto& [id, machine] : machines_) {
            if (machine->stalled() && room >= least_disk_room / 2)
                tasks_.spawn("continue " + id.str(), Machine::retry_stalled_write(machine));
        }
        co_await sleep_for(250ms);
    }
}

std::optional<Error> LocalWorker::lacks_room() const {
    if (disk_room_ < least_disk_room) {
        return Error(Code::capacity_unavailable, "the host's disk is full, up to its reserve",
                     {{"reason", "disk_full"}});
    }
    if (available_memory_mib() < least_free_memory_mib) {
        return Error(Code::capacity_unavailable, "the host has almost no free memory", {{"reason", "memory_full"}});
    }
    return std::nullopt;
}

Task<bool> LocalWorker::kvm_works(BaseTemplate base, std::function<void(std::string)> progress) {
    if (options_.accelerator == "emulated") co_return false;
    std::string failure = vmm::kvm_obstacle().value_or("");
    const std::optional<KvmProbe> known = KvmProbe::load(options_.data_dir, vmm_version_);
    if (failure.empty() && known && options_.accelerator == "auto") {
        failure = known->failure;
    } else if (failure.empty() && options_.accelerator == "auto") {
        progress("checking that a guest boots on KVM");
        const std::unique_ptr<vmm::Runtime> candidate = make_runtime(true);
        BaseSnapshots booter(context_, *candidate, std::move(base));
        const std::optional<Error> error = co_await attempt(booter.probe(*candidate, probe_time));
        if (error && error->code() == Code::capacity_unavailable) throw Error(*error);
        if (error) failure = error->what();
        KvmProbe::save(options_.data_dir, vmm_version_, failure);
    }
    if (failure.empty()) co_return true;
    if (options_.accelerator == "kvm") throw Error(Code::failed_precondition, "--accelerator kvm: " + failure);
    log::warn("KVM is not usable: " + failure);
    co_return false;
}

Task<NodeInfo> LocalWorker::prepare(std::function<void(std::string)> progress) {
    const auto from_thread = [&](std::string step) {
        context_.executor.execute([progress, step = std::move(step)] { progress(step); });
    };
    BaseTemplate base = co_await threads_.run([&, root = networks_.control->root_certificate()] {
        return install_base_template(pool_.root(), options_.cache_dir, trust_archive(pool_.root(), root), from_thread);
    });
    if (co_await kvm_works(base, progress)) {
        runtime_ = make_runtime(true);
    } else {
        log::warn(
            "guests are emulated, which is slow and is not a security boundary: use it for development and CI only");
    }
    const vmm::RuntimeInfo runtime = runtime_->info();
    NodeInfo node{{"local", runtime.name, runtime.accelerator}, {{"base", "latest", base.digest}}};
    bases_ = std::make_unique<BaseSnapshots>(context_, *runtime_, std::move(base));
    co_await threads_.run([&] { bases_->drop_stale(); });
    progress("preparing the base snapshot");
    // A full disk must not keep the server from starting, since deleting sandboxes is the cure.
    try {
        co_await bases_->acquire({});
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
    for (const auto& [vm, process] : survivors_) found.alive.push_back(vm);
    co_return found;
}

std::shared_ptr<Machine> LocalWorker::take_survivor(const VmId& vm) {
    auto survivor = survivors_.extract(vm);
    if (!survivor) return nullptr;
    return std::make_shared<Machine>(context_, vm, files_of(vm),
                                     runtime_->adopt(std::move(survivor.mapped()), files_of(vm).directory));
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

Task<> LocalWorker::restore(const StartRequest& request) {
    BaseSnapshots::Lease source{files_of(request.snapshot), {}};
    if (request.snapshot.empty()) {
        if (request.template_digest != bases_->base().digest)
            throw Error(Code::not_found, "this node lacks template " + request.template_digest);
        source = co_await bases_->acquire(request.shape);
    }
    // The turn only keeps a burst from thrashing the CPUs. A guest that dawdles must not keep it from others.
    const auto turn = std::make_shared<ScopeExit>(co_await starting_.acquire());
    tasks_.spawn("pace the starts", release_soon(turn));
    const MachineFiles files = files_of(request.vm);
    co_await threads_.run([&, here = runtime_->info()] {
        if (!request.snapshot.empty()) {
            const storage::Manifest manifest = source.files.verify(SnapshotType::full);
            std::optional<std::string> why = vmm::incompatibility(manifest.runtime, here);
            if (std::cmp_greater(manifest.agent_version, channel::protocol_version))
                why = "its agent is newer than this server";
            if (why) {
                throw Error(Code::failed_precondition,
                            "the memory of snapshot " + request.snapshot.str() + " cannot be restored: " + *why,
                            {{"reason", "snapshot_incompatible"}});
            }
        }
        fs::create_directory(files.directory);
        storage::reflink(source.files.disk(), files.disk());
        // A link, because clones share page cache only through one inode.
        fs::create_hard_link(source.files.memory(), files.memory());
    });
    const vmm::VmSpec spec{
        request.vm, request.shape, files.directory, files.disk(), files.memory(), source.files.state(), {}};
    enlist(request.vm, co_await Machine::launch(context_, *runtime_, spec, request.identity, restore_time));
}

Task<> LocalWorker::start(StartRequest request) {
    if (const std::optional<Error> error = co_await attempt(restore(request))) {
        co_await destroy(request.vm);
        throw Error(*error);
    }
}

Task<> LocalWorker::unpack_disk(VmId vm, SnapshotId snapshot, std::int64_t disk_mib) {
    co_await threads_.run([&, files = files_of(vm), source = files_of(snapshot)] {
        source.verify_disk(disk_mib);
        fs::create_directory(files.directory);
        storage::reflink(source.disk(), files.disk());
        files.make_disk_durable();
    });
}

Task<> LocalWorker::boot(VmId vm, Shape shape, channel::Identity identity) {
    co_await stop(vm);
    enlist(vm,
           co_await boot_machine(context_, *runtime_, vm, shape, bases_->base().boot, std::move(identity), boot_time));
}

Task<> LocalWorker::assign(VmId vm, channel::Identity identity) { co_await live(vm)->refresh(std::move(identity)); }

Task<> LocalWorker::govern(VmId vm, Grant grant) {
    // One that has died has no network.
    if (machines_.contains(vm)) co_await live(vm)->govern(std::move(grant));
}

Task<> LocalWorker::pause(VmId vm) { co_await live(vm)->pause(); }

Task<> LocalWorker::resume(VmId vm) { co_await live(vm)->resume(); }

Task<> LocalWorker::shut_down(VmId vm) { co_await live(vm)->shut_down(); }

Task<> LocalWorker::end_vmm(VmId vm) {
    const auto running = machines_.extract(vm);
    const std::shared_ptr<Machine> machine = running ? running.mapped() : take_survivor(vm);
    if (machine) co_await machine->kill();
}

Task<> LocalWorker::stop(VmId vm) {
    co_await end_vmm(vm);
    // The VM has stopped, whatever happens to its files.
    const std::optional<Error> error = co_await attempt(threads_.run([files = files_of(vm)] {
        // It is gone if a delete was cut short.
        if (fs::exists(files.disk())) sync_path(files.disk());
        files.clear_run();
    }));
    if (error) log::error(error->what());
}

Task<> LocalWorker::destroy(VmId vm) {
    if (vm.empty()) co_return;
    co_await end_vmm(vm);
    co_await threads_.run([files = files_of(vm)] { fs::remove_all(files.directory); });
}

Task<SnapshotResult> LocalWorker::snapshot(SnapshotRequest request) {
    const storage::SnapshotFiles target = files_of(request.id);
    if (request.type == SnapshotType::full || machines_.contains(request.vm)) {
        co_return co_await live(request.vm)->snapshot(target, request);
    }
    co_await threads_.run([&, files = files_of(request.vm)] {
        target.begin();
        storage::reflink(files.disk(), target.disk());
        target.seal({.type = SnapshotType::disk, .shape = request.shape}, "");
        target.make_durable();
    });
    co_return SnapshotResult{};
}

Task<> LocalWorker::copy_snapshot(SnapshotId from, SnapshotId to, SnapshotType type) {
    co_await threads_.run([&] {
        files_of(from).link_to(files_of(to), type);
        files_of(to).make_durable();
    });
}

Task<> LocalWorker::remove_snapshot(SnapshotId snapshot) {
    if (!snapshot.empty()) co_await threads_.run([&] { files_of(snapshot).remove(); });
}

Task<std::unique_ptr<channel::Stream>> LocalWorker::open(VmId vm, channel::Request request) {
    co_return live(vm)->open(request);
}

Task<Worker::Busy> LocalWorker::last_busy(VmId vm) { co_return co_await live(vm)->last_busy(); }

void LocalWorker::detach() {
    detached_ = true;
    for (const auto& [id, machine] : machines_) machine->detach();
}

Task<> LocalWorker::close(std::set<VmId> wanted) {
    detach();
    if (!end_all_but(wanted).empty()) co_return;
    pool_.close();
    networks_.close();
}

}  // namespace berth::worker
