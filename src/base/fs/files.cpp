#include "base/fs/files.hpp"

#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.hpp"
#include "base/text.hpp"

namespace berth {
namespace {

std::string read_opened(const Fd& file, const Path& path, std::size_t limit) {
    try {
        return read_all(file, limit);
    } catch (const Error& error) {
        throw Error(error.code(), path.string() + ": " + error.what());
    }
}

}  // namespace

Fd open_file(const Path& path, int flags, mode_t mode) {
    const std::string step = "open " + path.string();
    return Fd(check(::open(path.c_str(), flags | O_CLOEXEC, mode), step));
}

std::string temporary_name() {
    std::string bytes(8, '\0');
    check(::getrandom(bytes.data(), bytes.size(), 0), "getrandom");
    return ".berth-" + to_hex(bytes);
}

Fd memory_file(const char* name, std::string_view content) {
    Fd file(check(::memfd_create(name, MFD_CLOEXEC), "memfd_create"));
    write_at(file, content, 0);
    return file;
}

Pipe make_pipe() {
    std::array<int, 2> ends{};
    check(::pipe2(ends.data(), O_CLOEXEC), "create a pipe");
    return {Fd(ends[0]), Fd(ends[1])};
}

void set_nonblocking(const Fd& fd) { check(::fcntl(fd.get(), F_SETFL, O_NONBLOCK), "set O_NONBLOCK"); }

std::int64_t file_size(const Fd& fd) {
    struct stat status{};
    check(::fstat(fd.get(), &status), "fstat");
    return status.st_size;
}

void write_all(const Fd& fd, std::string_view data) {
    while (!data.empty()) {
        const ssize_t written = ::write(fd.get(), data.data(), data.size());
        if (written < 0 && errno == EINTR) continue;
        data.remove_prefix(check(written, "write"));
    }
}

void write_at(const Fd& fd, std::string_view data, std::int64_t offset) {
    while (!data.empty()) {
        const ssize_t written = check(::pwrite(fd.get(), data.data(), data.size(), offset), "write");
        data.remove_prefix(written);
        offset += written;
    }
}

void read_at(const Fd& fd, std::span<char> buffer, std::int64_t offset) {
    while (!buffer.empty()) {
        const ssize_t count = check(::pread(fd.get(), buffer.data(), buffer.size(), offset), "read");
        if (count == 0) throw Error(Code::internal, "read: the file ends early");
        buffer = buffer.subspan(count);
        offset += count;
    }
}

std::string read_all(const Fd& fd, std::size_t limit) {
    std::string content;
    std::array<char, 8 * kib> buffer;
    for (;;) {
        const ssize_t count = ::read(fd.get(), buffer.data(), buffer.size());
        if (count < 0 && errno == EINTR) continue;
        if (check(count, "read") == 0) return content;
        content.append(buffer.data(), count);
        if (content.size() > limit) throw Error(Code::internal, "larger than " + std::to_string(limit) + " bytes");
    }
}

std::string read_file(const Path& path, std::size_t limit) {
    return read_opened(open_file(path, O_RDONLY), path, limit);
}

std::optional<std::string> read_file_if_present(const Path& path, std::size_t limit) {
    const std::string step = "open " + path.string();
    const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0 && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
    return read_opened(Fd(check(file, step)), path, limit);
}

void write_file(const Path& path, std::string_view data, mode_t mode) {
    const Fd file = open_file(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
    try {
        write_all(file, data);
    } catch (const Error& error) {
        throw Error(error.code(), path.string() + ": " + error.what());
    }
}

void replace_file(const Path& path, std::string_view data, mode_t mode) {
    const Path temporary = path.string() + ".new";
    std::filesystem::remove(temporary);
    write_file(temporary, data, mode);
    sync_path(temporary);
    std::filesystem::rename(temporary, path);
    sync_path(path.parent_path());
}

void sync_path(const Path& path) {
    const std::string step = "sync " + path.string();
    const Fd file = open_file(path, O_RDONLY);
    check(::fsync(file.get()), step);
}

std::vector<std::string> list_directory(const Path& path) {
    std::vector<std::string> names;
    std::error_code error;
    const std::filesystem::directory_iterator entries(path, error);
    if (error && error != std::errc::no_such_file_or_directory)
        throw std::filesystem::filesystem_error("cannot list", path, error);
    for (const auto& entry : entries) names.push_back(entry.path().filename());
    std::ranges::sort(names);
    return names;
}

Fd try_lock_file(const Path& path) {
    Fd file = open_file(path, O_RDWR | O_CREAT);
    if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
    if (errno != EWOULDBLOCK) throw system_error("lock " + path.string());
    return {};
}

std::optional<std::int64_t> number_after(std::string_view text, std::string_view key) {
    const std::size_t found = text.find(key);
    if (found == std::string_view::npos) return std::nullopt;
    const std::size_t start = text.find_first_not_of(" \t", found + key.size());
    std::int64_t value = 0;
    if (start == std::string_view::npos ||
        std::from_chars(text.data() + start, text.data() + text.size(), value).ec != std::errc()) {
        return std::nullopt;
    }
    return value;
}

}  // namespace berth
