// Blocking file operations. Each throws an Error that names the path. Descriptors are close-on-exec.
#pragma once

#include <fcntl.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fs/fd.hpp"

namespace berth {

using Path = std::filesystem::path;

constexpr std::int64_t kib = 1024;
constexpr std::int64_t mib = 1024 * kib;
constexpr std::int64_t gib = 1024 * mib;

Fd open_file(const Path& path, int flags, mode_t mode = 0600);

/// A name for a descriptor's file, in this process.
inline Path path_of(const Fd& fd) { return "/proc/self/fd/" + std::to_string(fd.get()); }

/// A hidden name for a file that is being written, which nobody can foresee.
std::string temporary_name();

/// A file that lives in memory.
Fd memory_file(const char* name, std::string_view content = {});

struct Pipe {
    Fd read;
    Fd write;
};
Pipe make_pipe();
void set_nonblocking(const Fd& fd);

std::int64_t file_size(const Fd& fd);
void write_all(const Fd& fd, std::string_view data);
void write_at(const Fd& fd, std::string_view data, std::int64_t offset);

/// Fills `buffer`, or throws.
void read_at(const Fd& fd, std::span<char> buffer, std::int64_t offset);

/// Reads to the end. Throws if there are more than `limit` bytes.
std::string read_all(const Fd& fd, std::size_t limit);
std::string read_file(const Path& path, std::size_t limit = 16 * mib);
std::optional<std::string> read_file_if_present(const Path& path, std::size_t limit = 16 * mib);

/// Creates or overwrites, with no promise about a crash.
void write_file(const Path& path, std::string_view data, mode_t mode = 0600);

/// After a crash the file has its old content or the new one; on return, the new one is durable.
void replace_file(const Path& path, std::string_view data, mode_t mode = 0600);

/// Makes a file, or the names in a directory, durable.
void sync_path(const Path& path);

/// The names in a directory, sorted. A missing directory has none.
std::vector<std::string> list_directory(const Path& path);

/// Takes an exclusive lock that lasts as long as the descriptor. Returns an empty Fd if another process has it.
Fd try_lock_file(const Path& path);

/// The number that follows `key` in text such as /proc/meminfo.
std::optional<std::int64_t> number_after(std::string_view text, std::string_view key);

}  // namespace berth
