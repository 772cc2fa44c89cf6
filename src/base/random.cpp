#include "base/random.hpp"

#include <sys/random.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace berth {

std::string random_bytes(std::size_t count) {
    std::string bytes(count, '\0');
    for (std::size_t filled = 0; filled < count;) {
        filled += check(::getrandom(bytes.data() + filled, count - filled, 0), "getrandom");
    }
    return bytes;
}

std::string random_hex(std::size_t bytes) { return to_hex(random_bytes(bytes)); }

}  // namespace berth
