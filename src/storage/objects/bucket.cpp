#include "storage/objects/bucket.hpp"

#include <sys/stat.h>

#include "base/scope_exit.hpp"

namespace berth::storage {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_object = 256 * mib;

class DirectoryBucket final : public Bucket {
public:
    explicit DirectoryBucket(Path root) : root_(std::move(root)) {
        if (!fs::is_directory(root_))
            throw Error(Code::failed_precondition, "the object store " + root_.string() + " is no directory");
        identity_ = identity();
    }

    void put(const std::string& name, std::string bytes) override {
        guarded([&] {
            const Path file = root_ / name;
            make_folder(file.parent_path());
            // Each writer has a name of its own, since two may put the same object.
            const Path partial = file.parent_path() / temporary_name();
            const ScopeExit discard([&] { ::unlink(partial.c_str()); });
            write_file(partial, bytes);
            sync_path(partial);
            fs::rename(partial, file);
            sync_path(file.parent_path());
        });
    }

    std::optional<std::string> get(const std::string& name) override {
        std::optional<std::string> bytes;
        guarded([&] { bytes = read_file_if_present(root_ / name, max_object); });
        return bytes;
    }

    void remove(const std::string& name) override {
        guarded([&] { fs::remove(root_ / name); });
    }

    std::vector<std::string> list(const std::string& folder) override {
        std::vector<std::string> names;
        guarded([&, top = root_ / folder] {
            if (!fs::exists(top)) return;
            for (const fs::directory_entry& entry : fs::recursive_directory_iterator(top)) {
                if (entry.path().filename().string().starts_with('.')) {
                    remove_if_abandoned(entry);
                } else if (entry.is_regular_file()) {
                    names.push_back(entry.path().string().substr(top.string().size()));
                }
            }
        });
        return names;
    }

private:
    std::pair<dev_t, ino_t> identity() const {
        struct stat status{};
        check(::stat(root_.c_str(), &status), "find the directory");
        return {status.st_dev, status.st_ino};
    }

    void guarded(const std::function<void()>& work) const {
        try {
            // Or else objects would go to the mount point of a filesystem that has gone.
            if (identity() != identity_)
                throw Error(Code::internal, "its directory is not the one that the server started with");
            work();
        } catch (const std::exception& error) {
            throw store_failed(error.what());
        }
    }

    static void remove_if_abandoned(const fs::directory_entry& partial) {
        std::error_code gone;
        if (partial.last_write_time(gone) < fs::file_time_type::clock::now() - std::chrono::hours(1) && !gone)
            fs::remove(partial.path(), gone);
    }

    void make_folder(const Path& folder) {
        if (folder == root_ || fs::exists(folder)) return;
        make_folder(folder.parent_path());
        fs::create_directory(folder);
        sync_path(folder.parent_path());
    }

    Path root_;
    std::pair<dev_t, ino_t> identity_;
};

}  // namespace

Error store_failed(const std::string& why) {
    return {Code::service_unavailable, "the object store failed: " + why, Reason::object_store_unavailable};
}

std::unique_ptr<Bucket> open_bucket(const std::string& url) {
    if (url.starts_with("s3://")) return open_s3(url);
    if (url.starts_with("file:///")) return std::make_unique<DirectoryBucket>(fs::weakly_canonical(url.substr(7)));
    throw Error(Code::invalid_request, "the setting object-store must be s3://BUCKET or file:///PATH");
}

}  // namespace berth::storage
