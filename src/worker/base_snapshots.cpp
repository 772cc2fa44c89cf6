#include "worker/base_snapshots.hpp"

#include <fmt/format.h>

#include "base/crypto.hpp"
#include "base/log.hpp"
#include "storage/reflink.hpp"

namespace berth::worker {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_kept = 16;

/// What these read stays in the page cache of the snapshot, which every sandbox shares.
constexpr const char* warm_up = "bash -lc 'cat /dev/null; ls /; uname'; python3 -c pass; sudo true; sync";

Task<> run_to_end(Machine& machine, std::string script) {
    const channel::Attach attach{.process = ProcessId::generate().str(),
                                 .start = Command{.argv = {"/bin/sh", "-c", std::move(script)}, .timeout = 60s}};
    const std::unique_ptr<channel::Stream> stream = machine.open({channel::Call::attach, to_json(attach)});
    const Deadline deadline = after(90s);
    while (const std::optional<channel::Frame> frame = co_await stream->read(deadline)) {
        if (frame->type == channel::FrameType::close) co_return;
    }
    throw Error(Code::internal, "the template's warm-up did not end");
}

Task<> warm_and_save(Machine& machine, storage::SnapshotFiles target, Shape shape) {
    co_await run_to_end(machine, warm_up);
    co_await machine.snapshot(std::move(target), {.shape = shape, .leave_paused = true});
}

Task<> nothing(Machine& /*machine*/) { co_return; }

}  // namespace

MachineFiles machine_files(const Path& pool, const VmId& id) { return {pool / "vms" / id.str()}; }

Task<std::shared_ptr<Machine>> boot_machine(MachineContext context, vmm::Runtime& runtime, VmId id, Shape shape,
                                            vmm::BootFiles boot, channel::Identity identity, Millis time_limit) {
    const MachineFiles files = machine_files(context.pool.root(), id);
    co_await context.threads.run([&] {
        files.clear_run();
        write_file(files.memory(), "");
        fs::resize_file(files.memory(), shape.memory_mib * mib);
    });
    vmm::VmSpec spec{id, shape, files.directory, files.disk(), files.memory(), std::nullopt, std::move(boot)};
    co_return co_await Machine::launch(std::move(context), runtime, std::move(spec), std::move(identity), time_limit);
}

BaseSnapshots::BaseSnapshots(MachineContext context, vmm::Runtime& runtime, BaseTemplate base)
    : context_(std::move(context)),
      runtime_(runtime),
      base_(std::move(base)),
      directory_(directory_in(context_.pool.root())),
      key_(sha256_hex(base_.digest + base_.boot_digest + encode(runtime_.info()) + warm_up).substr(0, 16)) {}

std::string BaseSnapshots::shape_suffix(const Shape& shape) {
    return fmt::format("-{}-{}-{}", shape.vcpu, shape.memory_mib, shape.disk_mib);
}

void BaseSnapshots::drop_stale() {
    fs::create_directory(directory_);
    for (const std::string& name : list_directory(directory_)) {
        if (name.starts_with(key_) && !name.ends_with(".new")) {
            entries_[name];
        } else {
            fs::remove_all(directory_ / name);
        }
    }
}

Task<BaseSnapshots::Lease> BaseSnapshots::acquire(Shape shape) {
    const std::string name = key_ + shape_suffix(shape);
    Entry& entry = entries_[name];
    ++entry.leases;
    entry.used_at = now();
    Lease lease{storage::SnapshotFiles(directory_ / name), ScopeExit([&entry] { --entry.leases; })};

    const ScopeExit turn = co_await entry.building.acquire();
    const auto verify = [&] { lease.files.verify(SnapshotType::full); };
    if (co_await attempt(context_.threads.run(verify))) {
        co_await drop_least_used();
        co_await build(lease.files, shape);
    }
    co_return lease;
}

Task<> BaseSnapshots::drop_least_used() {
    while (entries_.size() > max_kept) {
        const auto oldest = std::ranges::min_element(
            entries_, {}, [](const auto& named) { return std::pair(named.second.leases, named.second.used_at); });
        if (oldest->second.leases != 0) co_return;
        // Renamed first, so that a create that comes meanwhile finds nothing rather than a part.
        const Path doomed = directory_ / ("dropped-" + random_hex(8));
        std::error_code missing;
        fs::rename(directory_ / oldest->first, doomed, missing);
        entries_.erase(oldest);
        co_await context_.threads.run([&] { fs::remove_all(doomed); });
    }
}

Task<> BaseSnapshots::build(storage::SnapshotFiles target, Shape shape) {
    const Clock::time_point start = Clock::now();
    const storage::SnapshotFiles partial(target.directory().string() + ".new");
    co_await with_booted(runtime_, shape, boot_time,
                         [&](Machine& machine) { return warm_and_save(machine, partial, shape); });
    co_await context_.threads.run([&] {
        target.remove();
        fs::rename(partial.directory(), target.directory());
    });
    log::info(fmt::format("made base snapshot {} in {:.1f} s", target.directory().filename().string(),
                          millis_since(start) / 1000));
}

Task<> BaseSnapshots::probe(vmm::Runtime& runtime, Millis time_limit) {
    co_await with_booted(runtime, {}, time_limit, nothing);
}

Task<> BaseSnapshots::with_booted(vmm::Runtime& runtime, Shape shape, Millis time_limit,
                                  std::function<Task<>(Machine&)> use) {
    const VmId id = VmId::generate();
    const MachineFiles files = machine_files(context_.pool.root(), id);
    std::shared_ptr<Machine> machine;
    std::exception_ptr failure;
    try {
        co_await context_.threads.run([&] {
            const auto least = static_cast<std::int64_t>(fs::file_size(base_.disk)) / mib;
            if (shape.disk_mib < least)
                throw invalid_field("resources.disk_mib", fmt::format("must be at least {} for this template", least));
            context_.pool.require(512 * mib, "a base snapshot");
            fs::create_directory(files.directory);
            storage::reflink(base_.disk, files.disk());
            fs::resize_file(files.disk(), shape.disk_mib * mib);
        });
        machine =
            co_await boot_machine(context_, runtime, id, shape, base_.boot, {"berth", random_hex(16)}, time_limit);
        co_await use(*machine);
    } catch (const std::exception&) {
        failure = std::current_exception();
    }
    if (machine) co_await machine->kill();
    co_await context_.threads.run([&] { fs::remove_all(files.directory); });
    if (failure) std::rethrow_exception(failure);
}

}  // namespace berth::worker
