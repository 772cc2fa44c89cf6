#include "worker/local/standbys.hpp"

#include "base/log.hpp"
#include "storage/reflink.hpp"
#include "storage/removal.hpp"
#include "vmm/registry/registry.hpp"
#include "worker/templates/base_snapshots.hpp"

namespace berth::worker {
namespace {

namespace fs = std::filesystem;

/// So that starting one competes neither with the start that took one, nor with that sandbox's first command.
constexpr auto refill_delay = 250ms;

}  // namespace

Standbys::Standbys(MachineContext context, std::size_t target, std::function<bool()> has_room)
    : context_(std::move(context)),
      directory_(context_.pool.emptied("standby")),
      target_(target),
      has_room_(std::move(has_room)) {}

void Standbys::serve(vmm::Runtime& runtime, Path modules) {
    if (vmm::driver_named(runtime.info().name).starts_slowly) runtime_ = &runtime;
    modules_ = std::move(modules);
}

std::optional<Standbys::Ready> Standbys::take(const vmm::Runtime& runtime, const Shape& shape,
                                              const storage::SnapshotFiles& source) {
    std::error_code missing;
    if (&runtime != runtime_ || target_ == 0 || !storage::volumes_in(source.directory()).empty() ||
        !fs::equivalent(storage::modules_in(source.directory()), modules_, missing))
        return std::nullopt;
    wanted_ = shape;
    if (!std::exchange(refilling_, true)) context_.tasks.spawn("start a VMM ahead", refill());
    std::optional<Ready> taken;
    for (Ready& ready : std::exchange(ready_, {})) {
        if (ready.vmm->process().wait(Clock::now())) {
            context_.tasks.spawn("remove a dead VMM", discard(std::move(ready)));
        } else if (!taken && ready.shape == shape) {
            taken = std::move(ready);
        } else {
            ready_.push_back(std::move(ready));
        }
    }
    return taken;
}

Task<std::shared_ptr<Machine>> Standbys::restore(Ready ready, VmId id, storage::SnapshotFiles source) {
    const MachineFiles files = machine_files(context_.pool.root(), id);
    const std::optional<Error> error = co_await attempt(context_.threads.run([&] {
        fs::rename(files_of(ready.id).directory, files.directory);
        storage::reflink_into(source.disk(), files.disk());
        fs::create_hard_link(source.memory(), files.memory());
    }));
    if (error) {
        co_await discard(std::move(ready));
        throw Error(*error);
    }
    std::unique_ptr<vmm::Vm> vm;
    try {
        vm = co_await ready.vmm->restore(files.directory, files.memory(), source.state());
    } catch (const Error& failure) {
        log::warn(std::string("passing over a VMM that was started ahead: ") + failure.what());
    }
    if (vm) co_return std::make_shared<Machine>(context_, id, files, std::move(vm), std::move(ready.space));
    co_await remove_traces(ready.id);
    co_await context_.threads.run([&] { storage::remove_tree(files.directory); });
    co_return nullptr;
}

Task<> Standbys::refill() {
    const ScopeExit done([this] {
        refilling_ = false;
        refilled_.notify_all();
    });
    co_await refilled_.wait(after(refill_delay));
    // One of another shape gives way only if there is none of the wanted one, so two shapes can take turns.
    while (target_ != 0 && has_room_() &&
           (ready_.size() < target_ || std::ranges::count(ready_, wanted_, &Ready::shape) == 0)) {
        if (ready_.size() >= target_) {
            Ready oldest = std::move(ready_.front());
            ready_.pop_front();
            co_await discard(std::move(oldest));
        }
        const VmId id = VmId::generate();
        if (const std::optional<Error> error = co_await attempt(add(id, wanted_))) {
            co_await remove_traces(id);
            if (error->code() != Code::capacity_unavailable) throw Error(*error);
            co_return;
        }
    }
}

Task<> Standbys::add(VmId id, Shape shape) {
    const MachineFiles files = files_of(id);
    const Fd memory = memory_file("no-guest");
    co_await context_.threads.run([&] {
        fs::create_directory(files.directory);
        write_file(files.first_id(), id.str());
        write_file(files.disk(), "");
        fs::resize_file(files.disk(), shape.disk_mib * mib);
        fs::resize_file(path_of(memory), shape.memory_mib * mib);
        storage::share_modules(modules_, files.directory);
    });
    vmm::VmSpec spec{id, shape, files.directory, files.disk(), path_of(memory)};
    network::Namespace space = co_await house(context_, spec);
    std::unique_ptr<vmm::Standby> vmm = co_await runtime_->start_ahead(std::move(spec));
    ready_.push_back({id, shape, std::move(space), std::move(vmm)});
}

Task<> Standbys::discard(Ready ready) {
    co_await ready.vmm->kill();
    co_await remove_traces(ready.id);
}

Task<> Standbys::remove_traces(VmId id) {
    co_await context_.threads.run([&] {
        context_.cgroups.remove(id.str());
        storage::remove_tree(files_of(id).directory);
    });
}

Task<> Standbys::close() {
    target_ = 0;
    refilled_.notify_all();
    co_await refilled_.wait_until([this] { return !refilling_; }, after(30s));
    for (Ready& ready : std::exchange(ready_, {})) co_await logged(discard(std::move(ready)));
}

}  // namespace berth::worker
