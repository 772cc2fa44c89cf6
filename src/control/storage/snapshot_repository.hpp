// Keeps every snapshot that a row names in the object store. Without a store, its calls do nothing.
#pragma once

#include "control/core/claims.hpp"
#include "control/fleet/fleet.hpp"
#include "storage/objects/snapshot_catalog.hpp"

namespace berth::control {

class SnapshotRepository {
public:
    /// `objects` is null if there is no store.
    SnapshotRepository(Context& context, Claims& claims, std::shared_ptr<storage::SnapshotCatalog> objects)
        : context_(context), claims_(claims), objects_(std::move(objects)) {}

    /// `derive` gives a secret for a purpose, the same for the installation's whole life.
    void open(std::function<std::string(std::string_view)> derive) { derive_ = std::move(derive); }

    bool enabled() const { return objects_ != nullptr; }
    storage::SnapshotCatalog& objects() const { return *objects_; }
    TenantPrefix prefix_of(const std::string& org) const;

    /// Call it before taking a snapshot, so that no VM waits paused for the uploads of others.
    Task<ScopeExit> await_turn(WorkerRef worker, std::string org, SnapshotId id);

    /// Uploads a new snapshot. Hold the result until a row names the snapshot, or a sweep takes it for garbage.
    Task<ScopeExit> upload(WorkerRef worker, std::string org, SnapshotId id);

    /// The worker has the snapshot for as long as its handle and the result live. An empty id is passed over.
    Task<ScopeExit> download(WorkerRef worker, std::string org, SnapshotId id);

    // For the sweeper.
    bool is_held(const SnapshotId& id) const { return holds_.contains(id); }
    static std::string upload_claims(const std::string& org) { return "upload " + org + " "; }
    static std::string closure_claim(const std::string& org) { return "closed " + org; }

    /// The organizations that are known to have no chunk that is garbage.
    std::set<std::string> swept;

private:
    struct Hold {
        int count = 0;
        std::optional<ScopeExit> claim;  ///< While it lasts, no other replica removes a chunk of the organization.
        std::int64_t sweeps = 0;
    };

    ScopeExit hold(const SnapshotId& id);
    Task<> claim_upload(std::string org, SnapshotId id);

    Context& context_;
    Claims& claims_;
    std::shared_ptr<storage::SnapshotCatalog> objects_;
    std::function<std::string(std::string_view)> derive_;
    std::map<SnapshotId, Hold> holds_;
    std::map<std::string, Semaphore> turns_;  ///< By node.
    std::set<std::string> noted_;             ///< The organizations whose prefixes are known to have a row.
};

}  // namespace berth::control
