#include "control/builds/build_vm.hpp"

#include <csignal>

#include "channel/own_commands.hpp"
#include "model/network/secret.hpp"

namespace berth::control {

Task<> BuildVm::close() {
    running_ = false;
    at_ = {};
    caches_.reset();
    written_ = 0;
    is_built_in_ = false;
    booked_.run();
    co_await job_.worker->destroy(std::exchange(vm_, {}));
}

/// A build that waited for room would keep what it has written, where no operator could delete it.
Task<> BuildVm::check() {
    co_await job_.progress.check();
    if (job_.fleet.is_stalled(job_.worker->node_id(), vm_))
        throw Error(Code::capacity_unavailable, "the storage pool is nearly full", Reason::disk_full);
}

Task<> BuildVm::renew(std::int64_t disk_mib) {
    co_await close();
    co_await check();
    vm_ = VmId::generate(job_.context.ids);
    shape_ = {.disk_mib = disk_mib};
}

Task<> BuildVm::admit(const Shape& shape) {
    shape_ = shape;
    booked_.run();
    booked_ = co_await job_.turn.book(*job_.worker, vm_, shape);
}

Task<> BuildVm::make_disk(std::int64_t disk_mib, worker::Content content) {
    co_await renew(disk_mib);
    co_await job_.worker->make_disk(vm_, disk_mib, content);
    is_built_in_ = true;
}

Task<> BuildVm::take_disk(const Layer& layer) {
    const ScopeExit borrowed = co_await job_.snapshots.download(job_.worker, job_.effective.org, layer.disk);
    co_await renew(layer.disk_mib);
    co_await job_.worker->unpack_disk(vm_, layer.disk, layer.disk_mib, false);
}

Task<> BuildVm::start_base() {
    co_await renew(0);
    co_await admit({});
    co_await job_.worker->start({vm_, shape_, {}, job_.worker->info().base, identity_of(job_.effective.sandbox)});
    co_await job_.worker->apply_policy(vm_, job_.effective);
    running_ = true;
}

Task<> BuildVm::boot(Shape shape) {
    co_await admit(shape);
    co_await job_.worker->boot(vm_, shape, identity_of(job_.effective.sandbox));
    co_await call(channel::Call::prepare_build);
    co_await job_.worker->apply_policy(vm_, job_.effective);
    running_ = true;
}

Task<> BuildVm::enter(const Layer& layer, Shape shape) {
    if (running_ && at_ == layer.disk && shape_ == shape) co_return;
    co_await take_disk(layer);
    co_await boot(shape);
    at_ = layer.disk;
}

Task<> BuildVm::enter_with_drives(const Layer& layer, Shape shape, SnapshotId caches) {
    if (running_ && at_ == layer.disk && shape_ == shape && caches_ == caches) co_return;
    co_await take_disk(layer);
    co_await job_.worker->give_volumes(vm_,
                                       {{.size_mib = step_drive_mib, .content = caches}, {.size_mib = step_drive_mib}});
    co_await boot(shape);
    const std::vector<channel::Mount> drives{{caches_drive(), false, step_drive_mib},
                                             {sources_drive(), false, step_drive_mib}};
    co_await call(channel::Call::mount, to_json(drives));
    at_ = layer.disk;
    caches_ = std::move(caches);
}

Task<SnapshotId> BuildVm::save_caches() {
    const SnapshotId id = SnapshotId::generate(job_.context.ids);
    co_await call(channel::Call::sync);
    if (!co_await job_.worker->keep_volume(vm_, {}, 0, id)) throw channel::channel_lost("the build's VM has gone");
    caches_ = id;
    co_return id;
}

Task<Layer> BuildVm::save() {
    // The snapshot would give up on a slow sync, and keep what there is.
    if (running_) co_await call(channel::Call::sync);
    std::int64_t storage_mib = is_built_in_ ? 0 : shape_.disk_mib;
    if (running_) {
        const std::int64_t total = (co_await job_.worker->stats(vm_)).usage.disk_written_bytes;
        last_written_mib_ = std::max<std::int64_t>((total - std::exchange(written_, total)) / mib, 1);
        storage_mib = std::min(last_written_mib_, shape_.disk_mib);
    }
    at_ = SnapshotId::generate(job_.context.ids);
    co_await job_.worker->snapshot(
        {.vm = vm_, .id = at_, .type = SnapshotType::disk, .shape = shape_, .with_volumes = false});
    co_return Layer{.disk = at_, .disk_mib = shape_.disk_mib, .storage_mib = storage_mib};
}

Task<> BuildVm::call(channel::Call which, json::value arguments) {
    channel::Conduit conduit(co_await job_.worker->open(vm_, {which, std::move(arguments)}));
    channel::result_of(co_await next(conduit));
}

Task<int> BuildVm::run(Command command, int tolerated) {
    // An earlier step may have replaced the certificates or the resolver.
    co_await call(channel::Call::prepare_build);
    for (const auto& [variable, secret] : job_.effective.spec.secrets) command.env[variable] = placeholder_of(secret);
    auto process = co_await channel::OwnCommand::start(
        [this](channel::Request request) { return job_.worker->open(vm_, std::move(request)); }, std::move(command),
        [this](std::string_view output) { job_.progress.pass_on(output); });
    std::optional<Exit> exit;
    while (!(exit = co_await process.wait(job_.context.clock.after(200ms)))) co_await check();
    if (exit->code != 0 && exit->code != tolerated) {
        const std::string hint = exit->oom_killed ? ", for lack of memory: see --memory" : "";
        throw Error(Code::failed_precondition, "the command exited with code " + std::to_string(exit->code) + hint);
    }
    co_await attempt(call(channel::Call::send_signal, to_json(channel::SendSignal{process.id(), SIGKILL})));
    co_return exit->code;
}

Task<channel::Conduit> BuildVm::open(channel::Call which, const channel::FileCall& call) {
    co_return channel::Conduit(co_await job_.worker->open(vm_, {which, to_json(call)}));
}

Task<channel::Frame> BuildVm::next(channel::Conduit& conduit) {
    for (;;) {
        co_await check();
        if (std::optional<channel::Frame> frame = co_await conduit.read(job_.context.clock.after(1s)))
            co_return std::move(*frame);
    }
}

Task<bool> BuildVm::write(channel::Conduit& conduit, std::string_view bytes) {
    while (!bytes.empty()) {
        const std::optional<std::size_t> count = co_await conduit.write_some(bytes, job_.context.clock.after(1s));
        co_await check();
        if (!count) co_return false;
        bytes.remove_prefix(*count);
    }
    co_return true;
}

Task<> BuildVm::finish(channel::Conduit& conduit) {
    conduit.end_input();
    channel::result_of(co_await next(conduit));
}

Task<> BuildVm::make_directory(channel::FileCall call) {
    channel::Conduit conduit = co_await open(channel::Call::make_directory, call);
    co_await finish(conduit);
}

Task<> BuildVm::write_file(std::string path, std::string_view content, std::uint32_t mode) {
    channel::Conduit conduit =
        co_await open(channel::Call::write, {.path = {std::move(path)}, .user = "root", .parents = true, .mode = mode});
    co_await write(conduit, content);
    co_await finish(conduit);
}

Task<> BuildVm::unpack(const channel::FileCall& call, const Fd& tar, Threads& threads) {
    channel::Conduit conduit = co_await open(channel::Call::unpack, call);
    std::string buffer;
    for (std::int64_t offset = 0, size = file_size(tar); offset < size; offset += std::ssize(buffer)) {
        buffer.resize(std::min(mib, size - offset));
        co_await threads.run([&] { read_at(tar, buffer, offset); });
        if (!co_await write(conduit, buffer)) break;
    }
    co_await finish(conduit);
}

}  // namespace berth::control
