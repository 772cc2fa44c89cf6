#include "control/uploads/uploads.hpp"

#include "base/crypto/crypto.hpp"
#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

constexpr std::int64_t quota_step = 16 * mib;

}  // namespace

std::filesystem::file_time_type Uploads::file_time() const {
    return std::chrono::file_clock::from_sys(std::chrono::sys_time(std::chrono::microseconds(context_.clock.now())));
}

Fd Uploads::new_file() const {
    std::filesystem::create_directories(directory());
    // The program that reads an image has no privileges. The directory keeps others out.
    Fd file = open_file(directory(), O_TMPFILE | O_RDWR);
    std::filesystem::permissions(path_of(file), std::filesystem::perms(0444));
    return file;
}

void Uploads::keep(const Fd& file, const Path& name) const {
    check(::fsync(file.get()), "sync an upload");
    if (::linkat(AT_FDCWD, path_of(file).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0 && errno != EEXIST)
        throw system_error("keep an upload");
    sync_path(directory());
    std::filesystem::last_write_time(name, file_time());
}

Task<std::string> Uploads::add(Caller caller, std::function<Task<std::string>()> next, std::string alias) {
    Fd file = new_file();
    Sha256 hash;
    std::int64_t size = 0;
    const ScopeExit landed([&] {
        arriving_[caller.org] -= size;
        if (arriving_[caller.org] == 0) arriving_.erase(caller.org);
    });
    for (std::string part; !(part = co_await next()).empty();) {
        // So that one which cannot be kept is not taken whole.
        const std::int64_t before = std::exchange(size, size + std::ssize(part));
        const Charge more{.storage_mib = (arriving_[caller.org] += std::ssize(part)) / mib};
        if (before == 0 || size / quota_step != before / quota_step)
            co_await context_.database.read([&](store::Sql& sql) { store::require_quota(sql, caller.org, more); });
        co_await threads_.run([&] {
            require_room();
            hash.add(part);
            write_all(file, part);
        });
    }
    const std::string digest = alias.empty() ? "sha256:" + to_hex(hash.finish()) : alias;
    const std::int64_t storage_mib = (size + mib - 1) / mib;
    if (context_.capabilities.peers) {
        co_await share(caller, digest, std::move(file), storage_mib);
        co_return digest;
    }
    co_await context_.database.write(
        [&](store::Sql& sql) { store::put(sql, caller, digest, {.storage_mib = storage_mib}); });
    co_await threads_.run([&, name = file_of(caller, digest)] {
        if (!alias.empty()) ::unlink(name.c_str());
        keep(file, name);
    });
    co_return digest;
}

std::string Uploads::alias_for(const std::string& name) { return "sha256:" + to_hex(hmac_sha256("alias", name)); }

Task<bool> Uploads::has(Caller caller, std::string digest) {
    if (!digest.starts_with("sha256:") || !is_lower_hex(digest.substr(7))) co_return false;
    const bool has_row = (co_await look_up(caller, digest)).has_value();
    if (context_.capabilities.peers) co_return has_row;
    std::error_code missing;
    std::filesystem::last_write_time(file_of(caller, digest), file_time(), missing);
    co_return !missing;
}

Task<std::optional<store::Upload>> Uploads::look_up(Caller caller, std::string digest) {
    co_return co_await context_.database.write([&](store::Sql& sql) { return store::use_upload(sql, caller, digest); });
}

Task<> Uploads::require(Caller caller, std::string digest) {
    if (!co_await has(std::move(caller), digest)) throw Error(Code::not_found, "there is no upload " + quote(digest));
}

Task<Path> Uploads::find(Caller caller, std::string digest) {
    co_await require(caller, digest);
    if (!context_.capabilities.peers) co_return file_of(caller, digest);
    co_return co_await fetch(caller, (co_await look_up(caller, digest)).value_or(store::Upload()));
}

Path Uploads::file_of(const Caller& caller, const std::string& digest) const {
    return directory() / (caller.org + "-" + digest.substr(7));
}

Path Uploads::make_scratch() const {
    Path directory = scratch_.directory / "images" / context_.ids.uuid();
    std::filesystem::create_directories(directory);
    return directory;
}

void Uploads::require_room() const {
    if (std::cmp_less(std::filesystem::space(scratch_.directory).available, scratch_.disk_reserve + (64 * mib)))
        throw Error(Code::capacity_unavailable, "the host's disk is full, up to its reserve", Reason::disk_full);
}

Task<> Uploads::purge(bool at_start) {
    co_await threads_.run([&] {
        if (at_start) std::filesystem::remove_all(scratch_.directory / "images");
        for (const std::string& name : list_directory(directory())) {
            // One that is being replaced is gone for a moment.
            std::error_code gone;
            const auto written = std::filesystem::last_write_time(directory() / name, gone);
            if (!gone && written < file_time() - upload_time) std::filesystem::remove(directory() / name);
        }
    });
    if (context_.capabilities.peers && at_start) co_return;
    const Timestamp limit = context_.clock.now() - upload_time;
    std::set<std::string> kept =
        co_await context_.database.write([&](store::Sql& sql) { return store::expire_uploads(sql, limit); });
    if (context_.capabilities.peers) co_await purge_shared(std::move(kept), limit);
}

Task<> Uploads::clear(Caller caller) {
    co_await threads_.run([&] {
        for (const std::string& name : list_directory(directory())) {
            if (name.starts_with(caller.org)) std::filesystem::remove(directory() / name);
        }
    });
    co_await context_.database.write([&](store::Sql& sql) { store::erase_uploads(sql, caller); });
}

}  // namespace berth::control
