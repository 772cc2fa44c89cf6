#include "model/sandbox/volume.hpp"

namespace berth {

void Volume::require_free(const std::string& verb, bool readers_too) const {
    if (writer.empty() && (readers.empty() || !readers_too)) return;
    const std::string holder = writer.empty() ? readers[0].str() + " reads" : writer.str() + " writes to";
    throw Error(Code::conflict,
                "cannot " + verb + " volume " + quote(name) + ": sandbox " + holder + " it until it is deleted",
                Reason::volume_in_use);
}

bool any_writable(const std::vector<VolumeMount>& mounts) {
    return !std::ranges::all_of(mounts, &VolumeMount::read_only);
}

}  // namespace berth
