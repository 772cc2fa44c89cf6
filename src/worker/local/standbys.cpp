#include "worker/local/standbys.hpp"

#include "base/crypto/crypto.hpp"
#include "base/log.hpp"
#include "storage/reflink.hpp"
#include "storage/removal.hpp"
#include "worker/templates/base_snapshots.hpp"

namespace berth::worker {
namespace {

namespace fs = std::filesystem;

/// So that starting one competes neither with the start that took one, nor with that sandbox's first command.
constexpr auto refill_delay = 250ms;

}  // namespace

Standbys::Standbys(MachineContext context, Kind kind, std::size_t target, std::function<bool()> has_room)
    : context_(std::move(context)),
      kind_(kind),
      directory_(context_.pool.emptied("standby")),
      target_(target),
      has_room_(std::move(has_room)) {}

void Standbys::serve(vmm::Runtime& runtime, Path modules) {
    runtime_ = &runtime;
    modules_ = std::move(modules);
}

std::optional<Standbys::Ready> Standbys::take(const vmm::Runtime& runtime, const Shape& shape,
                                              const storage::SnapshotFiles& source) {
    std::error_code missing;
    if (&runtime != runtime_ || target_ == 0 || !storage::volumes_in(source.directory()).empty() ||
        !fs::equivalent(storage::modules_in(source.directory()), modules_, missing))
        return std::nullopt;
    wanted_ = {shape, kind_ == Kind::loaded ? source.directory() : Path()};
    if (!std::exchange(refilling_, true)) context_.tasks.spawn("start a VMM ahead", refill());
    drop_stale();
    const auto found = std::ranges::find(ready_, wanted_, &Ready::fit);
    if (found == ready_.end()) return std::nullopt;
    Ready taken = std::move(*found);
    ready_.erase(found);
    return taken;
}

void Standbys::drop_stale() {
    for (Ready& ready : std::exchange(ready_, {})) {
        std::error_code missing;
        const bool has_its_base =
            kind_ == Kind::empty ||
            fs::equivalent(storage::SnapshotFiles(ready.fit.base).memory(), files_of(ready.id).memory(), missing);
        if (has_its_base && !ready.vmm->vm().process().wait(Clock::now())) {
            ready_.push_back(std::move(ready));
        } else {
            context_.tasks.spawn("remove a VMM that was started ahead", discard(std::move(ready)));
        }
    }
}

Task<> Standbys::load(const Ready& ready, MachineFiles files, storage::SnapshotFiles source) {
    co_await context_.threads.run([&] {
        storage::reflink_into(source.disk(), files.disk());
        fs::create_hard_link(source.memory(), files.memory());
    });
    co_await ready.vmm->load(files.memory(), source.state());
}

Task<std::shared_ptr<Machine>> Standbys::restore(Ready ready, VmId id, storage::SnapshotFiles source) {
    const MachineFiles files = machine_files(context_.pool.root(), id);
    std::optional<Error> error =
        co_await attempt(context_.threads.run([&] { fs::rename(files_of(ready.id).directory, files.directory); }));
    ready.vmm->follow_directory(files.directory);
    if (!error && kind_ == Kind::empty) error = co_await attempt(load(ready, files, std::move(source)));
    if (!error && kind_ == Kind::loaded) error = co_await attempt(ready.vmm->vm().resume());
    if (!error) co_return std::make_shared<Machine>(context_, id, files, ready.vmm->release(), std::move(ready.space));
    log::warn(std::string("passing over a VMM that was started ahead: ") + error->what());
    co_await discard(std::move(ready));
    co_await context_.threads.run([&] { storage::remove_tree(files.directory); });
    co_return nullptr;
}

Task<> Standbys::refill() {
    const ScopeExit done([this] {
        refilling_ = false;
        drop_stale();
        refilled_.notify_all();
    });
    co_await refilled_.wait(after(refill_delay));
    // One of another sort gives way only if there is none of the wanted one, so two sorts can take turns.
    while (target_ != 0 && has_room_() &&
           (ready_.size() < target_ || std::ranges::count(ready_, wanted_, &Ready::fit) == 0)) {
        if (ready_.size() >= target_) {
            Ready oldest = std::move(ready_.front());
            ready_.pop_front();
            co_await discard(std::move(oldest));
        }
        const VmId id = VmId::generate();
        const Fit fit = wanted_;
        if (const std::optional<Error> error = co_await attempt(add(id, fit))) {
            co_await remove_traces(id);
            const bool base_has_gone = kind_ == Kind::loaded && !fs::exists(fit.base);
            if (error->code() != Code::capacity_unavailable && !base_has_gone) throw Error(*error);
            co_return;
        }
    }
}

/// Has the guest's kernel and agent touch the pages that a start needs, and then pauses the VM. The workload stays
/// frozen: whatever a template has left running must not run without a sandbox to account for it.
Task<> Standbys::rehearse(vmm::Vm& vm) {
    const Deadline deadline = after(answer_time);
    const auto link = std::make_shared<channel::Link>(context_.executor, context_.tasks);
    const ScopeExit hang_up([&] { link->close("the guest waits for its sandbox"); });
    link->plug(co_await vm.connect_guest(deadline));
    const channel::Identity nobody{"sbx-000000000000", random_hex(16)};
    co_await link->resume({.clock = now(), .entropy = random_hex(32), .identity = nobody}, deadline);
    co_await link->quiesce(deadline);
    co_await vm.pause();
}

Task<> Standbys::add(VmId id, Fit fit) {
    const Shape& shape = fit.shape;
    const MachineFiles files = files_of(id);
    const Fd memory = memory_file("no-memory");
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
    Ready ready{id, fit, std::move(space), co_await runtime_->start_ahead(std::move(spec))};
    if (kind_ == Kind::loaded) {
        std::optional<Error> error = co_await attempt(load(ready, files, storage::SnapshotFiles(fit.base)));
        if (!error) error = co_await attempt(rehearse(ready.vmm->vm()));
        if (!error) error = co_await attempt(context_.threads.run([&] { files.make_disk_durable(); }));
        if (error) {
            co_await ready.vmm->vm().kill();
            throw Error(*error);
        }
    }
    ready_.push_back(std::move(ready));
}

Task<> Standbys::discard(Ready ready) {
    co_await ready.vmm->vm().kill();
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
