// AES-256-GCM, as a random nonce, the tag and the ciphertext. A key has 32 bytes.
#pragma once

#include <optional>
#include <string>

namespace berth {

/// `label` says what the value is, and must be the same to decrypt it, so that values cannot be swapped.
std::string encrypt(std::string_view key, std::string_view label, std::string_view plain);

/// Nothing if it is not intact.
std::optional<std::string> decrypt(std::string_view key, std::string_view label, std::string_view sealed);

}  // namespace berth
