#include "control/builds/workshop.hpp"

#include <csignal>

#include "channel/own_commands.hpp"
#include "model/secret.hpp"

namespace berth::control {

Task<> Workshop::close() {
    running_ = false;
    at_ = {};
    written_ = 0;
    is_built_in_ = false;
    booked_.run();
    co_await site_.context.fleet.destroy(site_.worker, std::exchange(vm_, {}));
}

/// A build that waited for room would keep what it has written, where no operator could delete it.
Task<> Workshop::check() {
    co_await site_.progress.check();
    if (site_.context.fleet.is_stalled(site_.worker.node->placement, vm_))
        throw Error(Code::capacity_unavailable, "the storage pool is nearly full", {{"reason", "disk_full"}});
}

Task<> Workshop::renew(std::int64_t disk_mib) {
    co_await close();
    co_await check();
    vm_ = VmId::generate();
    shape_ = {.disk_mib = disk_mib};
}

Task<> Workshop::admit(const Shape& shape) {
    shape_ = shape;
    booked_.run();
    booked_ = co_await site_.progress.book(Charge::of_vm(shape));
    site_.context.fleet.enlist(vm_, {}, site_.context.fleet.reserve(site_.worker, shape));
    co_await site_.pools.give_way();
}

Task<> Workshop::make_disk(std::int64_t disk_mib, worker::Content content) {
    co_await renew(disk_mib);
    co_await site_.worker->make_disk(vm_, disk_mib, content);
    is_built_in_ = true;
}

Task<> Workshop::take_disk(const Layer& layer) {
    const ScopeExit borrowed = co_await site_.context.vault.borrow(site_.worker, site_.grant.org, layer.disk);
    co_await renew(layer.disk_mib);
    co_await site_.worker->unpack_disk(vm_, layer.disk, layer.disk_mib, false);
}

Task<> Workshop::start_base() {
    co_await renew(0);
    co_await admit({});
    co_await site_.worker->start({vm_, shape_, {}, site_.worker.node->base, identity_of(site_.grant.sandbox)});
    co_await site_.worker->govern(vm_, site_.grant);
    running_ = true;
}

Task<> Workshop::boot(Shape shape) {
    co_await admit(shape);
    co_await site_.worker->boot(vm_, shape, identity_of(site_.grant.sandbox));
    co_await call(channel::Call::prepare_build);
    co_await site_.worker->govern(vm_, site_.grant);
    running_ = true;
}

Task<> Workshop::enter(const Layer& layer, Shape shape) {
    if (running_ && at_ == layer.disk && shape_ == shape) co_return;
    co_await take_disk(layer);
    co_await boot(shape);
    at_ = layer.disk;
}

Task<Layer> Workshop::save() {
    // The snapshot would give up on a slow sync, and keep what there is.
    if (running_) co_await call(channel::Call::sync);
    std::int64_t storage_mib = is_built_in_ ? 0 : shape_.disk_mib;
    if (running_) {
        const std::int64_t total = (co_await site_.worker->stats(vm_)).usage.disk_written_bytes;
        storage_mib = std::clamp<std::int64_t>((total - std::exchange(written_, total)) / mib, 1, shape_.disk_mib);
    }
    at_ = SnapshotId::generate();
    co_await site_.worker->snapshot({vm_, at_, SnapshotType::disk, shape_});
    co_return Layer{.disk = at_, .disk_mib = shape_.disk_mib, .storage_mib = storage_mib};
}

Task<> Workshop::call(channel::Call which, json::value arguments) {
    channel::Conduit conduit(co_await site_.worker->open(vm_, {which, std::move(arguments)}));
    channel::result_of(co_await next(conduit));
}

Task<> Workshop::run(Command command) {
    // An earlier step may have replaced the certificates or the resolver.
    co_await call(channel::Call::prepare_build);
    for (const auto& [variable, secret] : site_.grant.spec.secrets) command.env[variable] = placeholder_of(secret);
    auto process = co_await channel::OwnCommand::start(
        [this](channel::Request request) { return site_.worker->open(vm_, std::move(request)); }, std::move(command),
        [this](std::string_view output) { site_.progress.pass_on(output); });
    std::optional<Exit> exit;
    while (!(exit = co_await process.wait(after(200ms)))) co_await check();
    if (exit->code != 0) {
        const std::string hint = exit->signal == SIGKILL ? ", perhaps for lack of memory" : "";
        throw Error(Code::failed_precondition, "the command exited with code " + std::to_string(exit->code) + hint);
    }
    co_await attempt(call(channel::Call::send_signal, to_json(channel::SendSignal{process.id(), SIGKILL})));
}

Task<channel::Conduit> Workshop::open(channel::Call which, const channel::FileCall& call) {
    co_return channel::Conduit(co_await site_.worker->open(vm_, {which, to_json(call)}));
}

Task<channel::Frame> Workshop::next(channel::Conduit& conduit) {
    for (;;) {
        co_await check();
        if (std::optional<channel::Frame> frame = co_await conduit.read(after(1s))) co_return std::move(*frame);
    }
}

Task<bool> Workshop::write(channel::Conduit& conduit, std::string_view bytes) {
    while (!bytes.empty()) {
        const std::optional<std::size_t> count = co_await conduit.write_some(bytes, after(1s));
        co_await check();
        if (!count) co_return false;
        bytes.remove_prefix(*count);
    }
    co_return true;
}

Task<> Workshop::finish(channel::Conduit& conduit) {
    conduit.end_input();
    channel::result_of(co_await next(conduit));
}

Task<> Workshop::make_directory(channel::FileCall call) {
    channel::Conduit conduit = co_await open(channel::Call::make_directory, call);
    co_await finish(conduit);
}

Task<> Workshop::write_file(std::string path, std::string_view content, std::uint32_t mode) {
    channel::Conduit conduit =
        co_await open(channel::Call::write, {.path = {std::move(path)}, .user = "root", .parents = true, .mode = mode});
    co_await write(conduit, content);
    co_await finish(conduit);
}

Task<> Workshop::unpack(const channel::FileCall& call, const Fd& tar, Threads& threads) {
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
