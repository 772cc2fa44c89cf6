#include "storage/drives.hpp"

#include "base/process/subprocess.hpp"
#include "storage/reflink.hpp"

namespace berth::storage {

void share_modules(const Path& modules, const Path& directory) {
    if (::link(modules.c_str(), modules_in(directory).c_str()) != 0 && errno != ENOENT)
        reflink(modules, modules_in(directory));
}

void copy_volumes(const Path& from, const Path& to) {
    for (const Path& volume : volumes_in(from)) reflink(volume, to / volume.filename());
}

void format_disk(const Path& file, std::int64_t size_mib) {
    write_file(file, "");
    std::filesystem::resize_file(file, size_mib * mib);
    run_program({"mkfs.ext4", "-q", "-b", "4096", "-i", "16384", "-m", "0", "-E",
                 "root_owner=0:0,lazy_itable_init=1,lazy_journal_init=1", file},
                after(5min));
}

}  // namespace berth::storage
