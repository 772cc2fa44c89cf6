// Makes a snapshot's memory from the baseline, which is the VM's previous memory file, and the pages that have changed.
#pragma once

#include "storage/memory_changes.hpp"
#include "storage/room_maker.hpp"

namespace berth::storage {

/// Its calls block.
class MemoryWriter {
public:
    /// `target` comes into being at the first `flush`. If nothing else uses the baseline, that is changed in place.
    MemoryWriter(Path baseline, Path target, RoomMaker make_room = [](std::int64_t) {});

    std::int64_t memory_size() const { return file_size(baseline_); }
    void read_baseline(std::span<char> buffer, std::int64_t offset) const { read_at(baseline_, buffer, offset); }

    /// Where to put the content of up to `pages`. It may be shorter, if the rest has to wait for a flush.
    std::span<char> add(Extent pages);
    void add(std::int64_t offset, std::string_view page);
    void add_hole(Extent pages);

    std::int64_t bytes_added() const { return added_; }
    bool has_flushed() const { return static_cast<bool>(file_); }
    void flush();

    /// For a VMM that is about to write its memory into the pool itself.
    void make_room_for_all() const { make_room_(memory_size()); }

    /// What has not been flushed.
    MemoryChanges take() { return std::move(waiting_); }

private:
    Path baseline_path_;
    Path target_;
    RoomMaker make_room_;
    Fd baseline_;
    Fd file_;
    MemoryChanges waiting_;
    std::int64_t added_ = 0;
};

/// Whether the file has one name, and no other descriptor or mapping in any process.
bool is_unshared(const Fd& file);

/// Opens a sealed image, or a reflink of one, for scattered writes.
Fd open_for_pages(const Path& memory);

}  // namespace berth::storage
