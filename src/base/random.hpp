// The kernel's random numbers.
#pragma once

#include <string>

namespace berth {

std::string random_bytes(std::size_t count);
std::string random_hex(std::size_t bytes);

}  // namespace berth
