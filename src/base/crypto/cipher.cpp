#include "base/crypto/cipher.hpp"

#include <openssl/evp.h>

#include "base/crypto/crypto.hpp"
#include "base/crypto/openssl.hpp"

namespace berth {
namespace {

constexpr std::size_t key_size = 32;
constexpr std::size_t nonce_size = 12;
constexpr std::size_t tag_size = 16;

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

/// Encrypts and fills in `tag`, or decrypts and checks it.
std::optional<std::string> apply_gcm(bool encrypting, std::string_view key, std::string_view nonce,
                                     std::string_view label, std::string_view input, std::string& tag) {
    const std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> owner(EVP_CIPHER_CTX_new(),
                                                                                EVP_CIPHER_CTX_free);
    EVP_CIPHER_CTX* context = owner.get();
    std::string output(input.size(), '\0');
    auto* out = reinterpret_cast<unsigned char*>(output.data());
    int size = 0;
    openssl::require(
        context != nullptr && key.size() == key_size &&
            EVP_CipherInit_ex(context, EVP_aes_256_gcm(), nullptr, bytes_of(key), bytes_of(nonce),
                              encrypting ? 1 : 0) == 1 &&
            EVP_CipherUpdate(context, nullptr, &size, bytes_of(label), static_cast<int>(label.size())) == 1 &&
            EVP_CipherUpdate(context, out, &size, bytes_of(input), static_cast<int>(input.size())) == 1,
        "run AES-GCM");
    const bool intact = (encrypting || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_SET_TAG, tag_size, tag.data()) == 1) &&
                        EVP_CipherFinal_ex(context, out, &size) == 1 &&
                        (!encrypting || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_GET_TAG, tag_size, tag.data()) == 1);
    return intact ? std::optional(std::move(output)) : std::nullopt;
}

}  // namespace

std::string encrypt(std::string_view key, std::string_view label, std::string_view plain) {
    const std::string nonce = random_bytes(nonce_size);
    std::string tag(tag_size, '\0');
    const std::optional<std::string> encrypted = apply_gcm(true, key, nonce, label, plain, tag);
    openssl::require(encrypted.has_value(), "run AES-GCM");
    return nonce + tag + encrypted.value_or("");
}

std::optional<std::string> decrypt(std::string_view key, std::string_view label, std::string_view sealed) {
    if (sealed.size() < nonce_size + tag_size) return std::nullopt;
    std::string tag(sealed.substr(nonce_size, tag_size));
    return apply_gcm(false, key, sealed.substr(0, nonce_size), label, sealed.substr(nonce_size + tag_size), tag);
}

}  // namespace berth
