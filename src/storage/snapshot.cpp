#include "storage/snapshot.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <array>

#include "base/crypto/crypto.hpp"
#include "base/format_version.hpp"
#include "storage/memory_writer.hpp"
#include "storage/reflink.hpp"
#include "storage/removal.hpp"

namespace berth::storage {
namespace {

/// Hashing an image would cost time in proportion to its size. Instead each gets this modification time, the start of
/// the year 2000, which any write replaces.
constexpr timespec sealed_time{946'684'800, 0};

}  // namespace

void seal_image(const Path& image) {
    const std::array times{sealed_time, sealed_time};
    check(::utimensat(AT_FDCWD, image.c_str(), times.data(), 0), "seal a snapshot");
    check(::chmod(image.c_str(), 0400), "seal a snapshot");
}

bool is_sealed_image(const Path& image) {
    struct stat status{};
    return ::stat(image.c_str(), &status) == 0 && status.st_mtim.tv_sec == sealed_time.tv_sec;
}

void SnapshotFiles::begin() const {
    remove();
    std::filesystem::create_directory(directory_);
}

void SnapshotFiles::write_journal(const Path& baseline, const MemoryChanges& changes) const {
    std::filesystem::create_hard_link(baseline, journal("base"));
    changes.save(journal("pages"), journal("index"));
    for (const char* part : {"pages", "index"}) seal_image(journal(part));
}

/// Empty if the snapshot has been removed.
Fd SnapshotFiles::lock() const {
    Fd held(::open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!held) return held;
    check(::flock(held.get(), LOCK_EX), "lock a snapshot");
    std::error_code missing;
    return std::filesystem::equivalent(path_of(held), directory_, missing) ? std::move(held) : Fd();
}

void SnapshotFiles::make_memory() const {
    namespace fs = std::filesystem;
    const Path partial = journal("result");
    const bool has_base = fs::exists(journal("base"));
    const bool is_intact = is_sealed_image(journal("pages")) && is_sealed_image(journal("index")) &&
                           (has_base ? is_sealed_image(journal("base")) : fs::exists(partial));
    if (!is_intact) throw damaged("a part of its journal of `memory` is missing, or was modified");
    const MemoryChanges changes = MemoryChanges::load(journal("pages"), journal("index"));
    if (has_base) {
        fs::remove(partial);
        if (is_unshared(open_file(journal("base"), O_RDONLY))) {
            // In place, which keeps its pages in the cache for a wake. The new name says that writes may have begun.
            fs::rename(journal("base"), partial);
            sync_path(directory_);
        } else {
            reflink(journal("base"), partial);
        }
    }
    changes.apply_to(open_for_pages(partial));
    seal_image(partial);
    sync_path(partial);
    fs::rename(partial, memory());
}

void SnapshotFiles::replay_journal() const {
    if (!std::filesystem::exists(journal("index"))) return;
    const Fd held = lock();
    if (!held || !is_sealed() || !std::filesystem::exists(journal("index"))) return;
    if (!std::filesystem::exists(memory())) make_memory();
    sync_path(directory_);
    for (const char* part : {"base", "pages", "index"}) std::filesystem::remove(journal(part));
}

void SnapshotFiles::seal(Manifest content, std::string_view device_state) const {
    content.format = snapshot_format;
    seal_image(disk());
    for (const Path& volume : volumes_in(directory_)) {
        seal_image(volume);
        content.volume_sizes.push_back(static_cast<std::int64_t>(std::filesystem::file_size(volume)));
    }
    if (content.type == SnapshotType::full) {
        if (!std::filesystem::exists(journal("index"))) seal_image(memory());
        write_file(state(), device_state, 0400);
        content.state_sha256 = sha256_hex(device_state);
    }
    write_file(manifest(), encode(content), 0400);
}

void SnapshotFiles::seal_copy() const {
    for (const std::string& name : list_directory(directory_)) seal_image(directory_ / name);
}

void SnapshotFiles::make_durable() const {
    for (const std::string& name : list_directory(directory_)) sync_path(directory_ / name);
    sync_path(directory_);
    sync_path(directory_.parent_path());
}

Error SnapshotFiles::damaged(const std::string& what) const {
    return {Code::failed_precondition, "snapshot " + directory_.filename().string() + " is damaged: " + what,
            Reason::snapshot_damaged};
}

void SnapshotFiles::verify_image(const Path& image, std::int64_t size) const {
    const std::string name = "its file `" + image.filename().string() + "`";
    struct stat status{};
    if (::stat(image.c_str(), &status) != 0) throw damaged(name + " is missing");
    if (status.st_size != size)
        throw damaged(name + " has " + std::to_string(status.st_size) + " bytes, not " + std::to_string(size));
    if (status.st_mtim.tv_sec != sealed_time.tv_sec) throw damaged(name + " was modified after the snapshot was taken");
}

Manifest SnapshotFiles::verify(SnapshotType needed) const {
    Manifest content;
    try {
        const std::string text = read_file(manifest());
        content.format = format_version(text);
        if (content.format <= snapshot_format) content = decode<Manifest>(text);
    } catch (const Error& error) {
        throw damaged(std::string("its manifest cannot be read: ") + error.what());
    }
    if (content.format != snapshot_format) {
        throw Error(Code::failed_precondition,
                    "snapshot " + directory_.filename().string() + " has format " + std::to_string(content.format) +
                        ", and this server reads format " + std::to_string(snapshot_format),
                    Reason::snapshot_incompatible);
    }
    verify_disk(content.shape.disk_mib);
    for (std::size_t i = 0; i < content.volume_sizes.size(); ++i)
        verify_image(volume_in(directory_, i), content.volume_sizes[i]);
    if (needed == SnapshotType::full) {
        replay_journal();
        verify_image(memory(), content.shape.memory_mib * mib);
        if (sha256_hex(read_file_if_present(state()).value_or("")) != content.state_sha256) {
            throw damaged("its file `state` does not match its checksum");
        }
    }
    return content;
}

void SnapshotFiles::link_to(const SnapshotFiles& copy, SnapshotType type) const {
    Manifest content = verify(type);
    content.type = type;
    copy.begin();
    std::filesystem::create_hard_link(disk(), copy.disk());
    for (const Path& volume : volumes_in(directory_))
        std::filesystem::create_hard_link(volume, copy.directory_ / volume.filename());
    if (type == SnapshotType::full) {
        share_modules(modules_in(directory_), copy.directory_);
        std::filesystem::create_hard_link(memory(), copy.memory());
        std::filesystem::create_hard_link(state(), copy.state());
    }
    write_file(copy.manifest(), encode(content), 0400);
}

void SnapshotFiles::remove() const {
    const Fd held = lock();
    remove_tree(directory_);
}

}  // namespace berth::storage
