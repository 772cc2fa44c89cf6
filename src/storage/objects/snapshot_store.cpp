#include "storage/objects/snapshot_store.hpp"

#include <atomic>
#include <future>

namespace berth::storage {
namespace {

constexpr std::size_t max_index = 1024 * mib;
constexpr std::size_t transfers = 8;

/// A guest's writes to memory are far more scattered than those to its disks.
constexpr std::int64_t memory_chunk = 64 * kib;
constexpr std::int64_t disk_chunk = 256 * kib;

std::string index_name(const TenantPrefix& prefix, const SnapshotId& id) {
    return prefix.folder + "snapshots/" + id.str();
}

/// Calls `work` for each number below `count`, on several threads, until one throws.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
    std::atomic<std::size_t> next = 0;
    const auto serve = [&] {
        const ScopeExit stop_others([&] { next = count; });
        for (std::size_t i = 0; (i = next++) < count;) work(i);
    };
    std::vector<std::future<void>> threads;
    while (threads.size() < std::min(count, transfers)) threads.push_back(std::async(std::launch::async, serve));
    for (std::future<void>& thread : threads) thread.get();
}

/// The chunks that are not all hole.
std::vector<std::int64_t> positions_with_data(const Fd& file, std::int64_t chunk_size) {
    std::vector<std::int64_t> positions;
    for (off_t from = 0; (from = ::lseek(file.get(), from, SEEK_DATA)) >= 0;) {
        const off_t end = check(::lseek(file.get(), from, SEEK_HOLE), "find a file's holes");
        for (from -= from % chunk_size; from < end; from += chunk_size) positions.push_back(from / chunk_size);
    }
    if (errno != ENXIO) throw system_error("find a file's data");
    return positions;
}

std::size_t length_at(const FileIndex& index, std::int64_t position) {
    return std::min(index.chunk_size, index.size - (position * index.chunk_size));
}

FileIndex upload_file(Chunks& chunks, const Path& path, std::int64_t chunk_size) {
    const Fd file = open_file(path, O_RDONLY);
    FileIndex index{path.filename(), file_size(file), chunk_size};
    const std::vector<std::int64_t> positions = positions_with_data(file, chunk_size);
    std::vector<std::string> ids(positions.size());
    const std::string zeros(chunk_size, '\0');
    in_parallel(positions.size(), [&](std::size_t i) {
        std::string content(length_at(index, positions[i]), '\0');
        read_at(file, content, positions[i] * chunk_size);
        if (!zeros.starts_with(content)) ids[i] = chunks.store(content);
    });
    for (std::size_t i = 0; i < ids.size(); ++i) {
        if (!ids[i].empty()) index.positions.push_back(positions[i]);
        index.ids.value += ids[i];
    }
    return index;
}

}  // namespace

Chunks& SnapshotStore::chunks_of(const TenantPrefix& prefix) {
    const std::scoped_lock lock(mutex_);
    return prefixes_.try_emplace(prefix.folder, *bucket_, prefix).first->second;
}

void SnapshotStore::upload(const TenantPrefix& prefix, const SnapshotId& id, const SnapshotFiles& files) {
    files.verify(files.verify(SnapshotType::disk).type);
    Chunks& chunks = chunks_of(prefix);
    const ScopeExit under_way = chunks.begin_upload(prefix.sweeps);
    std::vector<FileIndex> index;
    for (const std::string& name : list_directory(files.directory())) {
        const Path path = files.directory() / name;
        index.push_back(upload_file(chunks, path, path == files.memory() ? memory_chunk : disk_chunk));
    }
    // A list of the directory could be short if it was being removed.
    files.verify(files.verify(SnapshotType::disk).type);
    bucket_->put(index_name(prefix, id), chunks.codec().pack(index_name(prefix, id), encode(index)));
}

std::vector<FileIndex> SnapshotStore::read_index(const TenantPrefix& prefix, const SnapshotId& id) {
    const std::string name = index_name(prefix, id);
    return decode<std::vector<FileIndex>>(chunks_of(prefix).codec().unpack(name, bucket_->get(name), max_index));
}

void SnapshotStore::download(const TenantPrefix& prefix, const SnapshotId& id, const SnapshotFiles& files,
                             const std::function<void(std::int64_t)>& make_room) {
    Chunks& chunks = chunks_of(prefix);
    files.begin();
    for (const FileIndex& index : read_index(prefix, id)) {
        if (index.name.contains('/') || index.name.starts_with('.'))
            throw Error(Code::internal, "an index names the file " + quote(index.name));
        make_room(std::ssize(index.positions) * index.chunk_size);
        const Fd file = open_file(files.directory() / index.name, O_WRONLY | O_CREAT | O_EXCL);
        check(::ftruncate(file.get(), index.size), "size a snapshot's file");
        in_parallel(index.positions.size(), [&](std::size_t i) {
            write_at(file, chunks.load(index.id_at(i), length_at(index, index.positions[i])),
                     index.positions[i] * index.chunk_size);
        });
    }
    files.seal_copy();
}

std::vector<SnapshotId> SnapshotStore::list(const TenantPrefix& prefix) {
    std::vector<SnapshotId> ids;
    for (const std::string& name : bucket_->list(prefix.folder + "snapshots/")) {
        if (const std::optional<SnapshotId> id = SnapshotId::try_parse(name)) ids.push_back(*id);
    }
    return ids;
}

/// An index that cannot be read ends this, since any chunk could be its own.
std::set<std::string> SnapshotStore::chunks_in_use(const TenantPrefix& prefix,
                                                   const std::set<SnapshotId>& passed_over) {
    std::set<std::string> ids;
    for (const SnapshotId& snapshot : list(prefix)) {
        if (passed_over.contains(snapshot)) continue;
        for (const FileIndex& index : read_index(prefix, snapshot)) {
            for (std::size_t i = 0; i < index.positions.size(); ++i) ids.insert(index.id_at(i));
        }
    }
    return ids;
}

bool SnapshotStore::collect(const TenantPrefix& prefix, const std::vector<SnapshotId>& unwanted) {
    for (const SnapshotId& id : unwanted) bucket_->remove(index_name(prefix, id));
    return chunks_of(prefix).sweep([&] { return chunks_in_use(prefix); });
}

SnapshotStore::Survey SnapshotStore::survey(const TenantPrefix& prefix, const std::vector<SnapshotId>& unwanted,
                                            std::set<SnapshotId> settled) {
    for (const SnapshotId& id : unwanted) bucket_->remove(index_name(prefix, id));
    Survey found{chunks_of(prefix).list(), std::move(settled)};
    for (const std::string& id : chunks_in_use(prefix)) found.garbage.erase(id);
    return found;
}

bool SnapshotStore::remove_garbage(const TenantPrefix& prefix, Survey survey, Deadline deadline) {
    for (const std::string& id : chunks_in_use(prefix, survey.settled)) survey.garbage.erase(id);
    const std::vector<std::string> ids(survey.garbage.begin(), survey.garbage.end());
    Chunks& chunks = chunks_of(prefix);
    in_parallel(ids.size(), [&](std::size_t i) {
        if (Clock::now() < deadline) chunks.remove(ids[i]);
    });
    return Clock::now() < deadline;
}

}  // namespace berth::storage
