// What an object holds: the format's number in one byte, and then its content, compressed and encrypted.
#pragma once

#include "base/record.hpp"
#include "model/tenant_prefix.hpp"

namespace berth::storage {

constexpr char object_format = 1;
constexpr std::size_t chunk_id_size = 32;

/// One file of a snapshot. Chunks that hold only zeros are left out.
struct FileIndex {
    std::string name;
    std::int64_t size = 0;
    std::int64_t chunk_size = 0;
    std::vector<std::int64_t> positions;  ///< In chunks.
    Bytes ids;                            ///< One after another.

    std::string id_at(std::size_t i) const { return ids.value.substr(i * chunk_id_size, chunk_id_size); }
};
BERTH_RECORD(FileIndex, name, size, chunk_size, positions, ids)

class ObjectCodec {
public:
    explicit ObjectCodec(const TenantPrefix& prefix);

    /// A keyed hash, so that the store cannot test for known content.
    std::string id_of(std::string_view chunk) const;

    /// `name` is bound in, so that no object can stand in for another.
    std::string pack(std::string_view name, std::string_view content) const;

    /// Throws `failed_precondition` if it is missing, damaged or holds more than `limit` bytes.
    std::string unpack(std::string_view name, const std::optional<std::string>& object, std::size_t limit) const;

private:
    std::string id_key_;
    std::string cipher_key_;
};

}  // namespace berth::storage
