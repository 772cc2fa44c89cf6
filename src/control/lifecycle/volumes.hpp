// Requests about volumes.
#pragma once

#include "control/lifecycle/operations.hpp"

namespace berth::control {

class Volumes {
public:
    Volumes(Context& context, const Limits& limits, Claims& claims, Fleet& fleet, SnapshotRepository& snapshots,
            Operations& operations)
        : context_(context),
          limits_(limits),
          claims_(claims),
          fleet_(fleet),
          snapshots_(snapshots),
          operations_(operations) {}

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

private:
    Task<Operation> change(const Caller& caller, const store::Idempotency& key, std::string kind,
                           std::function<VolumeId(store::Sql&)> work);

    Context& context_;
    const Limits& limits_;
    Claims& claims_;
    Fleet& fleet_;
    SnapshotRepository& snapshots_;
    Operations& operations_;
};

}  // namespace berth::control
