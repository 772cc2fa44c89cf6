// Uploads in a cluster, where one replica may take what another builds from. Each is in pieces, under a name that
// starts with the time at which it was made.
#include "base/crypto/crypto.hpp"
#include "control/uploads/uploads.hpp"

namespace berth::control {
namespace {

constexpr std::int64_t piece_size = 8 * mib;

std::string uploads_in(const storage::Folder& folder) { return folder.path() + "uploads/"; }

std::string piece_name(const storage::Folder& folder, const store::Upload& upload, std::int64_t piece) {
    return uploads_in(folder) + upload.object + "/" + std::to_string(piece);
}

}  // namespace

Task<> Uploads::share(Caller caller, std::string digest, Fd file, std::int64_t storage_mib) {
    const storage::Folder folder = snapshots_.folder_of(caller.org);
    const std::int64_t size = file_size(file);
    const store::Upload upload{std::to_string(context_.clock.now()) + "-" + random_hex(8),
                               (size + piece_size - 1) / piece_size, storage_mib};
    for (std::int64_t piece = 0; piece < upload.pieces; ++piece) {
        co_await threads_.run([&, name = piece_name(folder, upload, piece)] {
            std::string content(std::min(piece_size, size - (piece * piece_size)), '\0');
            read_at(file, content, piece * piece_size);
            folder.write(name, content);
        });
    }
    co_await threads_.run([&] { keep(file, directory() / upload.object); });
    co_await context_.database.write([&](store::Sql& sql) { store::put(sql, caller, digest, upload); });
}

Task<Path> Uploads::fetch(Caller caller, store::Upload upload) {
    const Path copy = directory() / upload.object;
    std::error_code missing;
    std::filesystem::last_write_time(copy, file_time(), missing);
    if (!missing) co_return copy;
    const storage::Folder folder = snapshots_.folder_of(caller.org);
    const Fd file = new_file();
    for (std::int64_t piece = 0; piece < upload.pieces; ++piece) {
        co_await threads_.run([&, name = piece_name(folder, upload, piece)] {
            require_room();
            write_all(file, folder.read(name, piece_size));
        });
    }
    co_await threads_.run([&] { keep(file, copy); });
    co_return copy;
}

Task<> Uploads::purge_shared(std::set<std::string> kept, Timestamp limit) {
    for (const std::string& org : co_await context_.database.read(store::orgs_with_objects)) {
        co_await threads_.run([&, folder = uploads_in(snapshots_.folder_of(org))] {
            std::vector<std::string> expired;
            for (const auto& [name, size] : snapshots_.bucket().list(folder)) {
                if (!kept.contains(split(name, '/')[0]) && parse_integer(split(name, '-')[0]).value_or(limit) < limit)
                    expired.push_back(folder + name);
            }
            snapshots_.bucket().remove(expired);
        });
    }
}

}  // namespace berth::control
