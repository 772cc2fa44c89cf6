// The chunks of one prefix: which are there, and which may go.
#pragma once

#include <atomic>
#include <condition_variable>
#include <set>

#include "base/scope_exit.hpp"
#include "storage/objects/bucket.hpp"
#include "storage/objects/object_codec.hpp"

namespace berth::storage {

/// Its calls block, and are safe from any thread. Where other processes write to the prefix too, the caller keeps
/// uploads and removals apart, and `sweep` is of no use.
class Chunks {
public:
    Chunks(Bucket& bucket, const TenantPrefix& prefix)
        : bucket_(bucket), folder_(prefix.folder + "chunks/"), codec_(prefix) {}

    const ObjectCodec& codec() const { return codec_; }

    /// Hold it until an index that names the upload's chunks is in the store.
    ScopeExit begin_upload(std::int64_t foreign_sweeps = 0);

    /// Sends the chunk unless it is there, and returns its id.
    std::string store(std::string_view content);
    std::string load(const std::string& id, std::size_t size);

    /// Removes the chunks that `in_use` does not return, and that no upload has touched since before that was called.
    /// False if it had to spare some. One call at a time.
    bool sweep(const std::function<std::set<std::string>()>& in_use);

    std::set<std::string> list();
    void remove(const std::string& id);

private:
    struct Entry {
        bool present = false;
        bool damaged = false;  ///< A list shows it all the same.
        bool being_removed = false;
        std::uint64_t touched = 0;
    };

    bool seems_as_known();
    bool remove_unless_touched(const std::string& id, std::uint64_t since);

    Bucket& bucket_;
    std::string folder_;
    ObjectCodec codec_;
    std::mutex listing_;  ///< Held by a sweep too, so that no list can bring back what that removes.

    std::mutex mutex_;
    std::condition_variable removed_;
    std::map<std::string, Entry> entries_;
    std::uint64_t clock_ = 1;  ///< It ticks when an upload or a sweep begins.
    std::atomic<bool> sweeping_ = false;
    std::atomic<std::int64_t> foreign_sweeps_ = 0;
    std::set<std::uint64_t> uploads_;  ///< When each began.
};

}  // namespace berth::storage
