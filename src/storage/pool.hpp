// The directory that holds every disk and memory file, on a filesystem with reflinks.
//
// Where the data directory has none, the pool is a btrfs filesystem in the file `pool.img`. All of that file is
// allocated, so a full host disk cannot fail its writes. It grows ahead of need, and never into the host's reserve,
// and shrinks when it has long had more than that.
#pragma once

#include <condition_variable>
#include <mutex>

#include "base/time.hpp"
#include "storage/loop_device.hpp"

namespace berth::storage {

/// Its calls block, and are safe from any thread.
class Pool {
public:
    /// Creates and mounts it as needed.
    Pool(const Path& data_dir, std::int64_t host_reserve);

    static Path root_in(const Path& data_dir) { return data_dir / "pool"; }
    static bool needs_image(const Path& data_dir);

    const Path& root() const { return root_; }

    /// The directory `name`, with nothing in it. Once it exists, this needs no free space.
    Path emptied(std::string_view name) const;

    /// Grows until `bytes` and some headroom are free, as far as the host allows. Returns what could still be written,
    /// further growth included.
    std::int64_t make_room(std::int64_t bytes = 0);

    /// Like `make_room`, but throws `capacity_unavailable` unless `bytes` fit.
    void require(std::int64_t bytes, const std::string& purpose);

    /// Gives the host a part of what the image has not needed lately, if there is any. It may have to move data first.
    void shrink();

    /// Unmounts the image, if there is one. No VM may be running.
    void close();

private:
    void create_image() const;
    void mount_image();
    void resize_filesystem(const std::string& size) const;
    std::int64_t free_in_image() const;
    std::int64_t host_room() const;

    Path data_dir_;
    Path root_;
    Path image_;
    std::int64_t host_reserve_;
    std::mutex mutex_;
    bool shrinking_ = false;
    std::condition_variable shrunk_;
    Deadline needed_until_;
    std::optional<LoopDevice> loop_;
    Path sysfs_;
};

}  // namespace berth::storage
