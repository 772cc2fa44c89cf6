// Writes files and trees as a tar, with their modes and links. Names are bytes.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <map>
#include <memory>

#include "base/fs/files.hpp"

struct archive;
struct archive_entry;

namespace berth::tar {

struct PackOptions {
    bool times = true;
    bool owners = true;

    enum class Choice : std::uint8_t { take, skip, look_inside };
    /// Asked for each name, if set.
    std::function<Choice(const std::string& name)> choose;
};

class Packer {
public:
    Packer(std::function<void(std::string_view)> sink, PackOptions options);
    Packer(const Packer&) = delete;
    Packer& operator=(const Packer&) = delete;
    ~Packer();

    /// Adds `source` and all below it. With the name `.`, only what is below. Sockets are left out.
    void add(const Path& source, const std::string& name);

    /// Adds what an archive holds.
    void add_members(const Path& file);

    void finish();

private:
    void add_entry(const Path& source, const std::string& name, const struct stat& status);
    void write_header(archive_entry* entry);
    void require(long status);

    std::function<void(std::string_view)> sink_;
    PackOptions options_;
    std::exception_ptr failure_;
    bool abandoned_ = false;
    std::map<std::pair<dev_t, ino_t>, std::string> linked_;
    std::string buffer_;
    std::unique_ptr<archive, int (*)(archive*)> writer_;
};

/// Whether the file is a tar, compressed or not.
bool is_archive(const Path& file);

}  // namespace berth::tar
