#include "control/volumes.hpp"

#include "store/tenant_queries.hpp"

namespace berth::control {
namespace {

Volume new_volume(const std::string& org, const std::string& scope, const std::optional<std::string>& name,
                  std::int64_t size_mib) {
    const VolumeId id = VolumeId::generate();
    return {.id = id,
            .org = org,
            .scope = scope,
            .name = name.value_or(id.str()),
            .size_mib = size_mib,
            .created_at = now(),
            .updated_at = now()};
}

void require_no_smaller(const Volume& volume, std::int64_t size_mib) {
    if (size_mib < volume.size_mib)
        throw invalid_field("size",
                            "must be at least " + std::to_string(volume.size_mib) + " MiB: a volume cannot shrink");
}

}  // namespace

void Volumes::check_size(std::int64_t size_mib) const {
    const std::int64_t most = context_.options.largest.disk_mib;
    if (size_mib < 64 || size_mib > most)
        throw invalid_field("size", "must be between 64 and " + std::to_string(most) + " MiB");
}

Task<> Volumes::vacate(Caller caller, VolumeId id) {
    const auto keeper_of = [&](store::Sql& sql) {
        const std::optional<Volume> volume = store::find_volume(sql, id);
        const auto writer = volume && caller.reaches(volume->org, volume->scope)
                                ? store::find_sandbox(sql, volume->writer)
                                : std::nullopt;
        return writer && writer->spec.keeps_volume ? writer : std::nullopt;
    };
    const std::optional<Sandbox> found = co_await context_.database.read(keeper_of);
    if (!found) co_return;
    if (found->stranded) {
        throw Error(Code::conflict,
                    "the volume's latest files are on a lost worker: wait for that to return, or give them up by "
                    "deleting the sandbox " +
                        found->id.str(),
                    {{"reason", "node_lost"}});
    }
    if (!co_await context_.claims.await_free(files_claim(id), after(30s)))
        throw Error(Code::conflict, "the volume's files are being read or written");
    const std::optional<Operation> removal = co_await context_.database.write([&](store::Sql& sql) {
        return keeper_of(sql).transform([&](const Sandbox& keeper) { return enqueue(sql, keeper, Action::remove); });
    });
    if (!removal) co_return;
    operations_.kick(removal->sandbox);
    // It may have gone by itself meanwhile. If it is still there, the caller meets its lock.
    co_await operations_.await(std::move(caller), removal->id, after(5min));
}

Task<Volume> Volumes::named(Caller caller, std::string name) {
    auto found =
        co_await context_.database.read([&](store::Sql& sql) { return store::volume_named(sql, caller, name); });
    if (!found) throw Error(Code::not_found, "there is no volume " + quote(name));
    co_return std::move(*found);
}

Task<Operation> Volumes::change(const Caller& caller, const store::Idempotency& key, std::string kind,
                                std::function<VolumeId(store::Sql&)> work) {
    context_.require_open();
    co_return co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, caller, key))
            return store::get_operation(sql, caller, OperationId::parse(*earlier));
        Operation operation{.id = OperationId::generate(),
                            .org = caller.org,
                            .scope = caller.scope,
                            .volume = VolumeChange{work(sql), kind},
                            .created_at = now()};
        for (const OperationState state : {OperationState::queued, OperationState::running, OperationState::succeeded})
            operation.advance(state, now());
        store::put(sql, operation);
        store::remember(sql, caller, key, operation.id.str());
        return operation;
    });
}

Task<Operation> Volumes::create(Caller caller, std::optional<std::string> name, std::optional<std::int64_t> size_mib,
                                VolumeId source, store::Idempotency key) {
    if (!source.empty()) co_await vacate(caller, source);
    const Volume original = source.empty() ? Volume() : co_await get(caller, source);
    Volume volume = new_volume(caller.org, caller.scope, name, size_mib.value_or(original.size_mib));
    check_size(volume.size_mib);
    require_no_smaller(original, volume.size_mib);
    Site site;
    if (!original.content.empty()) {
        site = context_.fleet.choose({.reads = original.content});
        const ScopeExit borrowed = co_await context_.vault.borrow(site, caller.org, original.content);
        volume.content = SnapshotId::generate();
        co_await site->copy_snapshot(original.content, volume.content, SnapshotType::disk);
    }
    Operation operation;
    std::exception_ptr failure;
    try {
        const ScopeExit deposited = co_await context_.vault.deposit(site, caller.org, volume.content);
        operation = co_await change(caller, key, "create_volume", [&](store::Sql& sql) {
            original.require_free("clone", false);
            if (store::volume_named(sql, {caller.org}, volume.name))
                throw Error(Code::conflict, "there is a volume " + quote(volume.name) + " already");
            store::require_quota(sql, caller.org, {.storage_mib = volume.size_mib});
            store::put(sql, volume);
            return volume.id;
        });
    } catch (const Error&) {
        failure = std::current_exception();
    }
    if (!operation.volume || operation.volume->id != volume.id) co_await context_.fleet.remove_snapshot(volume.content);
    if (failure) std::rethrow_exception(failure);
    co_return operation;
}

Task<Operation> Volumes::grow(Caller caller, VolumeId id, std::int64_t size_mib, store::Idempotency key) {
    check_size(size_mib);
    co_await vacate(caller, id);
    co_return co_await change(caller, key, "resize_volume", [&](store::Sql& sql) {
        Volume volume = store::get_volume(sql, caller, id);
        require_no_smaller(volume, size_mib);
        volume.require_free("grow", false);
        store::require_quota(sql, caller.org, {.storage_mib = size_mib - volume.size_mib});
        volume.size_mib = size_mib;
        volume.updated_at = now();
        store::put(sql, volume);
        return id;
    });
}

Task<Operation> Volumes::remove(Caller caller, VolumeId id, store::Idempotency key) {
    co_await vacate(caller, id);
    SnapshotId content;
    Operation operation = co_await change(caller, key, "delete_volume", [&](store::Sql& sql) {
        const Volume volume = store::get_volume(sql, caller, id);
        volume.require_free("delete", true);
        content = volume.content;
        store::erase_volume(sql, id);
        return id;
    });
    co_await context_.fleet.remove_snapshot(content);
    co_return operation;
}

Task<Volume> Volumes::get(Caller caller, VolumeId id) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return store::get_volume(sql, caller, id); });
}

Task<store::Page<Volume>> Volumes::list(Caller caller, store::PageRequest page) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return store::list_volumes(sql, caller, page); });
}

void take_volumes(store::Sql& sql, const Caller& caller, Sandbox& sandbox) {
    for (VolumeMount& mount : sandbox.spec.mounts) {
        Volume volume = mount.volume.empty()
                            ? new_volume(sandbox.org, sandbox.spec.network.scope, std::nullopt, mount.size_mib)
                            : store::get_volume(sql, caller, mount.volume);
        if (mount.volume.empty()) store::require_quota(sql, sandbox.org, {.storage_mib = volume.size_mib});
        // Whoever reaches a volume can see its holder, and wake it.
        if (!within_scope(sandbox.spec.network.scope, volume.scope))
            throw invalid_field("scope", "must be at or below " + volume.scope + ", that of the volume " + volume.name);
        volume.require_free("mount", !mount.read_only);
        if (mount.read_only) {
            volume.readers.push_back(sandbox.id);
        } else {
            volume.writer = sandbox.id;
        }
        store::put(sql, volume);
        mount = {volume.id, mount.path, mount.read_only, volume.size_mib, volume.content};
    }
}

std::vector<SnapshotId> release_volumes(store::Sql& sql, Sandbox& sandbox, const std::vector<SnapshotId>& written) {
    std::vector<SnapshotId> replaced;
    for (std::size_t i = 0; i < sandbox.spec.mounts.size(); ++i) {
        Volume volume = store::get_volume(sql, {sandbox.org}, sandbox.spec.mounts[i].volume);
        std::erase(volume.readers, sandbox.id);
        volume.writer = {};
        if (!written.at(i).empty()) {
            replaced.push_back(std::exchange(volume.content, written[i]));
            volume.updated_at = now();
        }
        store::put(sql, volume);
    }
    sandbox.spec.mounts.clear();
    return replaced;
}

}  // namespace berth::control
