// Requests about volumes, and the locks that sandboxes hold on them.
#pragma once

#include "control/operations.hpp"

namespace berth::control {

class Volumes {
public:
    Volumes(Context& context, Operations& operations) : context_(context), operations_(operations) {}

    // Each returns an operation that has ended.
    /// With `source`, a clone, which may be larger.
    Task<Operation> create(Caller caller, std::optional<std::string> name, std::optional<std::int64_t> size_mib,
                           VolumeId source, store::Idempotency key);
    Task<Operation> grow(Caller caller, VolumeId id, std::int64_t size_mib, store::Idempotency key);
    Task<Operation> remove(Caller caller, VolumeId id, store::Idempotency key);

    Task<Volume> get(Caller caller, VolumeId id);
    Task<store::Page<Volume>> list(Caller caller, store::PageRequest page);

    Task<Volume> named(Caller caller, std::string name);

    /// Takes it back from a sandbox that has it only to serve its files.
    Task<> vacate(Caller caller, VolumeId id);

    /// Each call on its files holds this.
    static std::string files_claim(const VolumeId& id) { return "files " + id.str(); }

    void check_size(std::int64_t size_mib) const;

private:
    Task<Operation> change(const Caller& caller, const store::Idempotency& key, std::string kind,
                           std::function<VolumeId(store::Sql&)> work);

    Context& context_;
    Operations& operations_;
};

// Within a transaction.

/// Locks the volumes of a new sandbox, makes those that it asks for, and completes its mounts. Throws `conflict`.
void take_volumes(store::Sql& sql, const Caller& caller, Sandbox& sandbox);

/// `written` has the new content of each, if there is one. Returns the snapshots that those replace.
std::vector<SnapshotId> release_volumes(store::Sql& sql, Sandbox& sandbox, const std::vector<SnapshotId>& written);

}  // namespace berth::control
