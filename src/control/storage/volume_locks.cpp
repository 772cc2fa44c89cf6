#include "control/storage/volume_locks.hpp"

#include "store/queries/tenant_queries.hpp"

namespace berth::control {

Volume new_volume(VolumeId id, const std::string& org, const std::string& scope, const std::optional<std::string>& name,
                  std::int64_t size_mib, Timestamp time) {
    std::string shown = name.value_or(id.str());
    return {.id = std::move(id),
            .org = org,
            .scope = scope,
            .name = std::move(shown),
            .size_mib = size_mib,
            .created_at = time,
            .updated_at = time};
}

void take_volumes(store::Sql& sql, const Caller& caller, Sandbox& sandbox) {
    for (VolumeMount& mount : sandbox.spec.mounts) {
        Volume volume = mount.volume.empty()
                            ? new_volume(VolumeId::generate(*sql.ids), sandbox.org, sandbox.spec.network.scope,
                                         std::nullopt, mount.size_mib, sql.now())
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
            volume.updated_at = sql.now();
        }
        store::put(sql, volume);
    }
    sandbox.spec.mounts.clear();
    return replaced;
}

}  // namespace berth::control
