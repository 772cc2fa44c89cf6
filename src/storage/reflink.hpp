// Copies that share their blocks, and copies that skip holes.
#pragma once

#include "base/fs/files.hpp"
#include "storage/room_maker.hpp"

namespace berth::storage {

/// `to` must not exist.
void reflink(const Path& from, const Path& to);

/// `to` exists, has the same size and may be open elsewhere.
void reflink_into(const Path& from, const Path& to);

/// Works across filesystems. Unless the copy can share its blocks, `make_room` is told now and then how much is left.
void copy_sparse(const Path& from, const Path& to, mode_t mode, const RoomMaker& make_room = {});

/// The bytes of the filesystem that a file takes.
std::int64_t allocated_to(const Path& file);

/// Writes runs of small extents anew, each in one piece. A reflink takes time for every extent.
void defragment(const Path& file);

bool supports_reflinks(const Path& directory);

/// Writes a file's dirty pages to the filesystem, so that a reflink soon after need not wait for them.
void write_back(const Path& path);

}  // namespace berth::storage
