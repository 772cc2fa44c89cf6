// Keeps every snapshot that a row names in the object store, and treats the workers' copies as a cache. Without a
// store, its calls do nothing.
#pragma once

#include "control/claims.hpp"
#include "control/fleet.hpp"

namespace berth::storage {
class SnapshotStore;
}  // namespace berth::storage

namespace berth::control {

struct VaultOptions {
    std::shared_ptr<storage::SnapshotStore> objects;
    std::int64_t cache_bytes = 0;
    Millis sweep_interval{};
};

class Vault {
public:
    Vault(store::Database& database, Claims& claims, TaskGroup& tasks, VaultOptions options)
        : database_(database), claims_(claims), tasks_(tasks), options_(std::move(options)) {}

    bool enabled() const { return options_.objects != nullptr; }
    storage::SnapshotStore& objects() const { return *options_.objects; }
    Shelf shelf_of(const std::string& org) const {
        return {"berth-" + derive_("objects").substr(0, 16) + "/" + org + "/", derive_("objects of " + org)};
    }

    /// `derive` gives a secret for a purpose, the same for the installation's whole life.
    void open(std::function<std::string(std::string_view)> derive) { derive_ = std::move(derive); }

    /// For a single server, whose worker may have snapshots that the store has yet to get. Call it before `start`.
    void keep_cache(worker::HostWorker& worker);
    void start();

    /// Another replica may have left garbage behind.
    void sweep_again() { swept_.clear(); }

    /// Call it before taking a snapshot, so that no VM waits paused for the uploads of others.
    Task<ScopeExit> await_turn(Site site, std::string org, SnapshotId id);

    /// Uploads a new snapshot. Hold the result until a row names it, or it counts as garbage.
    Task<ScopeExit> deposit(Site site, std::string org, SnapshotId id);

    /// The worker has the snapshot for as long as the site and the result live. An empty id is passed over.
    Task<ScopeExit> borrow(Site site, std::string org, SnapshotId id);

private:
    struct Hold {
        int count = 0;
        Semaphore transfer{1};
        std::optional<ScopeExit> claim;  ///< While it lasts, no chunk of the shelf is removed.
        std::int64_t sweeps = 0;
    };

    static std::string upload_claims(const std::string& org) { return "upload " + org + " "; }
    static std::string closure_claim(const std::string& org) { return "closed " + org; }

    ScopeExit hold(const SnapshotId& id);
    Task<> enter_shelf(std::string org, SnapshotId id);
    Task<> upload(worker::Worker& worker, std::string org, SnapshotId id);

    // In vault_sweep.cpp.
    Task<> keep_in_step();
    Task<> reconcile(std::string org);
    Task<bool> collect_shared(std::string org, std::vector<SnapshotId> unwanted, std::set<SnapshotId> settled);

    // In vault_cache.cpp.
    void note_listed(const std::string& org, const std::vector<SnapshotId>& kept, Timestamp listed_at);
    Task<> upload_missing(std::string org, std::set<SnapshotId> needed);
    Task<> keep_cache_small();
    Task<> trim_cache();

    store::Database& database_;
    Claims& claims_;
    TaskGroup& tasks_;
    VaultOptions options_;
    Threads sweeping_{1};
    std::function<std::string(std::string_view)> derive_;
    std::map<SnapshotId, Hold> holds_;
    std::map<std::string, Semaphore> turns_;  ///< By node.
    std::set<std::string> noted_;             ///< The organizations whose shelves are known to have a row.
    std::set<std::string> swept_;             ///< Those with no chunk that is known to be garbage.

    worker::HostWorker* own_worker_ = nullptr;
    std::map<std::string, std::map<SnapshotId, Timestamp>> uploaded_;  ///< By organization, with each one's last use.
    bool cache_changed_ = true;
    Signal released_;
};

}  // namespace berth::control
