#include "storage/removal.hpp"

#include "base/time.hpp"

namespace berth::storage {
namespace {

constexpr auto patience = 30s;

}  // namespace

void remove_tree(const Path& path) {
    const Deadline deadline = after(patience);
    while (true) {
        try {
            std::filesystem::remove_all(path);
            return;
        } catch (const std::filesystem::filesystem_error& error) {
            const bool overtaken =
                error.code() == std::errc::no_such_file_or_directory || error.code() == std::errc::directory_not_empty;
            if (!overtaken || Clock::now() > deadline) throw;
        }
    }
}

}  // namespace berth::storage
