#include "archive/pack.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>

#include "archive/reader.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace berth::tar {
namespace {

Fd open_to_read(const Path& file) {
    return Fd(check_path(::open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC), "read", file.native()));
}

std::vector<std::string> names_in(const Path& directory) {
    check_path(::access(directory.c_str(), R_OK | X_OK), "list", directory.native());
    return list_directory(directory);
}

void copy_capabilities(const Path& source, archive_entry* entry) {
    constexpr const char* name = "security.capability";
    std::array<char, 64> value{};
    const ssize_t size = ::lgetxattr(source.c_str(), name, value.data(), value.size());
    if (size > 0) archive_entry_xattr_add_entry(entry, name, value.data(), size);
}

}  // namespace

Packer::Packer(std::function<void(std::string_view)> sink, PackOptions options)
    : sink_(std::move(sink)),
      options_(std::move(options)),
      buffer_(64 * kib, '\0'),
      writer_(archive_write_new(), archive_write_free) {
    archive_write_set_format_pax_restricted(writer_.get());
    archive_write_set_options(writer_.get(), "hdrcharset=BINARY");
    archive_write_set_bytes_per_block(writer_.get(), 64 * kib);
    archive_write_set_bytes_in_last_block(writer_.get(), 1);
    const auto push = [](archive* /*writer*/, void* owner, const void* bytes, std::size_t size) -> la_ssize_t {
        auto* self = static_cast<Packer*>(owner);
        try {
            if (self->abandoned_) return ARCHIVE_FATAL;
            self->sink_({static_cast<const char*>(bytes), size});
            return static_cast<la_ssize_t>(size);
        } catch (const std::exception&) {
            self->failure_ = std::current_exception();
            return ARCHIVE_FATAL;
        }
    };
    require(archive_write_open(writer_.get(), this, nullptr, push, nullptr));
}

/// The library would pad and close a tar that is not complete.
Packer::~Packer() { abandoned_ = true; }

void Packer::require(long status) {
    if (failure_) std::rethrow_exception(failure_);
    if (status >= ARCHIVE_WARN) return;
    const char* why = archive_error_string(writer_.get());
    throw Error(Code::invalid_request, "cannot write the archive: " + printable(why != nullptr ? why : ""));
}

void Packer::write_header(archive_entry* entry) {
    archive_entry_unset_atime(entry);
    archive_entry_unset_ctime(entry);
    if (!options_.times) archive_entry_set_mtime(entry, 0, 0);
    require(archive_write_header(writer_.get(), entry));
}

void Packer::add_entry(const Path& source, const std::string& name, const struct stat& status) {
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(), archive_entry_free);
    archive_entry_copy_stat(entry.get(), &status);
    archive_entry_copy_pathname(entry.get(), name.c_str());
    if (!options_.owners) {
        archive_entry_set_uid(entry.get(), 0);
        archive_entry_set_gid(entry.get(), 0);
    }
    if (S_ISLNK(status.st_mode)) archive_entry_copy_symlink(entry.get(), std::filesystem::read_symlink(source).c_str());
    if (!S_ISREG(status.st_mode)) return write_header(entry.get());

    if (status.st_nlink > 1) {
        const auto [first, is_new] = linked_.emplace(std::pair(status.st_dev, status.st_ino), name);
        if (!is_new && first->second != name) {
            archive_entry_copy_hardlink(entry.get(), first->second.c_str());
            archive_entry_set_size(entry.get(), 0);
            return write_header(entry.get());
        }
    }
    const Fd file = open_to_read(source);
    if (options_.owners) copy_capabilities(source, entry.get());
    // A file of the kernel's has no size until it has been read.
    if (struct statfs filesystem{}; status.st_blocks == 0 && ::fstatfs(file.get(), &filesystem) == 0 &&
                                    (filesystem.f_type == PROC_SUPER_MAGIC || filesystem.f_type == SYSFS_MAGIC ||
                                     filesystem.f_type == CGROUP2_SUPER_MAGIC)) {
        const std::string content = read_all(file, 16 * mib);
        archive_entry_set_size(entry.get(), std::ssize(content));
        write_header(entry.get());
        return require(archive_write_data(writer_.get(), content.data(), content.size()));
    }
    write_header(entry.get());
    for (std::int64_t left = status.st_size; left > 0;) {
        const ssize_t count = check_path(::read(file.get(), buffer_.data(), std::min(left, std::ssize(buffer_))),
                                         "read", source.native());
        if (count == 0) throw Error(Code::conflict, quote(source.native()) + " shrank while it was read");
        require(archive_write_data(writer_.get(), buffer_.data(), count));
        left -= count;
    }
}

void Packer::add(const Path& source, const std::string& name) {
    using enum PackOptions::Choice;
    const PackOptions::Choice choice = name == "." ? look_inside : options_.choose ? options_.choose(name) : take;
    if (choice == skip) return;
    struct stat status{};
    check_path(::lstat(source.c_str(), &status), "read", source.native());
    if (choice == take && !S_ISSOCK(status.st_mode)) add_entry(source, name, status);
    if (!S_ISDIR(status.st_mode)) return;
    for (const std::string& child : names_in(source))
        add(source / child, name == "." ? child : (Path(name) / child).string());
}

void Packer::add_members(const Path& file) {
    Reader reader(source_of(open_to_read(file)), true);
    while (archive_entry* entry = reader.next()) {
        write_header(entry);
        for (std::string_view part; !(part = reader.read()).empty();)
            require(archive_write_data(writer_.get(), part.data(), part.size()));
    }
}

void Packer::finish() { require(archive_write_close(writer_.get())); }

bool is_archive(const Path& file) {
    try {
        return std::filesystem::is_regular_file(file) && Reader(source_of(open_to_read(file)), true).next() != nullptr;
    } catch (const Error&) {
        return false;
    }
}

}  // namespace berth::tar
