#include "guest/core/proc_file.hpp"

#include <unistd.h>

namespace berth::guest {

std::string read_start(const Path& path, std::size_t limit, int directory) {
    const Fd file(::openat(directory, path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    std::string text(limit, '\0');
    text.resize(std::max<ssize_t>(::read(file.get(), text.data(), text.size()), 0));
    return text;
}

}  // namespace berth::guest
