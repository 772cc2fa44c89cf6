#include "storage/objects/object_codec.hpp"

#include <zstd.h>

#include "base/crypto/cipher.hpp"
#include "base/crypto/crypto.hpp"

namespace berth::storage {

ObjectCodec::ObjectCodec(const TenantPrefix& prefix)
    : id_key_(hmac_sha256(prefix.key, "ids")), cipher_key_(hmac_sha256(prefix.key, "cipher")) {}

std::string ObjectCodec::id_of(std::string_view chunk) const { return hmac_sha256(id_key_, chunk); }

std::string ObjectCodec::pack(std::string_view name, std::string_view content) const {
    std::string compressed(ZSTD_compressBound(content.size()), '\0');
    const std::size_t size = ZSTD_compress(compressed.data(), compressed.size(), content.data(), content.size(), 1);
    if (ZSTD_isError(size) != 0) throw Error(Code::internal, std::string("zstd: ") + ZSTD_getErrorName(size));
    compressed.resize(size);
    // A key for each name, since one key is good for only so many random nonces.
    return object_format + encrypt(hmac_sha256(cipher_key_, name), name, compressed);
}

std::string ObjectCodec::unpack(std::string_view name, const std::optional<std::string>& object,
                                std::size_t limit) const {
    const auto unusable = [&](const char* why) {
        return Error(Code::failed_precondition, "the object store's " + std::string(name) + " " + why,
                     Reason::object_damaged);
    };
    if (!object) throw unusable("is missing");
    if (!object->starts_with(object_format)) throw unusable("is damaged, or from a newer Berth");
    const std::optional<std::string> compressed =
        decrypt(hmac_sha256(cipher_key_, name), name, std::string_view(*object).substr(1));
    if (!compressed) throw unusable("is damaged");
    const auto size = ZSTD_getFrameContentSize(compressed->data(), compressed->size());
    if (size > limit) throw unusable("is too large");
    std::string content(size, '\0');
    if (ZSTD_decompress(content.data(), content.size(), compressed->data(), compressed->size()) != size)
        throw unusable("is damaged");
    return content;
}

}  // namespace berth::storage
