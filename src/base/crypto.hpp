// Randomness and hashes. Inputs and results are raw bytes unless the name says hex.
#pragma once

#include <string>
#include <string_view>

#include "base/files.hpp"

namespace berth {

std::string random_bytes(std::size_t count);
std::string random_hex(std::size_t bytes);
std::string sha256(std::string_view data);
std::string sha256_hex(std::string_view data);
std::string sha256_file_hex(const Path& path);

/// Takes the same time wherever the strings differ.
bool secrets_equal(std::string_view a, std::string_view b);

}  // namespace berth
