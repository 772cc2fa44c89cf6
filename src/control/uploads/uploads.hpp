// Build contexts and image archives, kept for a day under their digests. The server never looks inside them.
#pragma once

#include "control/storage/snapshot_repository.hpp"
#include "store/queries/object_queries.hpp"

namespace berth::control {

constexpr auto upload_time = 24h;

struct ScratchOptions {
    Path directory;  ///< For uploads, and images on their way into a build.
    std::int64_t disk_reserve = 0;
};

class Uploads {
public:
    Uploads(Context& context, SnapshotRepository& snapshots, ScratchOptions scratch)
        : context_(context), snapshots_(snapshots), scratch_(std::move(scratch)) {}

    /// `next` returns bytes, or none at the end. Returns the digest. With `alias`, it is kept under that in its place.
    Task<std::string> add(Caller caller, std::function<Task<std::string>()> next, std::string alias = "");

    /// What stands for the digest of an upload that its client has named.
    static std::string alias_for(const std::string& name);

    // These count as a use, and the last two throw `not_found`.
    Task<bool> has(Caller caller, std::string digest);
    Task<> require(Caller caller, std::string digest);
    Task<Path> find(Caller caller, std::string digest);

    /// A new directory, for the caller to remove.
    Path make_scratch() const;

    /// Throws `capacity_unavailable` once the host's disk is down to its reserve.
    void require_room() const;

    /// With `at_start`, also what an earlier server left.
    Task<> purge(bool at_start);

    /// Drops all of the organization's.
    Task<> clear(Caller caller);

    Threads& threads() { return threads_; }

private:
    Path directory() const { return scratch_.directory / "uploads"; }
    Path file_of(const Caller& caller, const std::string& digest) const;
    std::filesystem::file_time_type file_time() const;
    Fd new_file() const;
    void keep(const Fd& file, const Path& name) const;
    Task<std::optional<store::Upload>> look_up(Caller caller, std::string digest);

    // In a cluster they are in the object store, and the files are copies. In shared_uploads.cpp.
    Task<> share(Caller caller, std::string digest, Fd file, std::int64_t storage_mib);
    Task<Path> fetch(Caller caller, store::Upload upload);
    Task<> purge_shared(std::set<std::string> kept, Timestamp limit);

    Context& context_;
    SnapshotRepository& snapshots_;
    ScratchOptions scratch_;
    Threads threads_{2};
    std::map<std::string, std::int64_t> arriving_;  ///< The bytes of each organization's uploads that are under way.
};

}  // namespace berth::control
