// The calls on files. They run in a helper.
#pragma once

#include "channel/file_messages.hpp"
#include "guest/core/accounts.hpp"
#include "guest/core/helper.hpp"

namespace berth::guest {

/// Absolute, and without a slash at its end.
Path resolve_path(const Path& start, const Bytes& path);

json::value serve_file_call(channel::Call which, const channel::FileCall& call, HelperLink& link);

// The parts of it that have files of their own.
FileEntry entry_of(const Path& path, bool detailed);
Labels labels_of(const Path& path);
std::int64_t receive_file(Path path, const channel::FileCall& call, const std::optional<Account>& owner,
                          HelperLink& link);
void pack(const Path& path, const channel::FileCall& call, const HelperLink& link);
std::int64_t unpack(const Path& path, const channel::FileCall& call, HelperLink& link);
[[noreturn]] void watch(const std::vector<Path>& roots, const channel::FileCall& call, const HelperLink& link);

/// With `owner`, who gets those that are made.
void make_directories(const Path& path, const std::optional<Account>& owner = std::nullopt);

}  // namespace berth::guest
