#include "base/crypto.hpp"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <sys/random.h>

#include <memory>

#include "base/error.hpp"
#include "base/text.hpp"

namespace berth {
namespace {

class Sha256 {
public:
    Sha256() { require(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1); }

    void add(std::string_view data) { require(EVP_DigestUpdate(context_.get(), data.data(), data.size()) == 1); }

    std::string finish() {
        std::string digest(32, '\0');
        require(EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr) == 1);
        return digest;
    }

private:
    static void require(bool ok) {
        if (!ok) throw Error(Code::internal, "OpenSSL could not compute SHA-256");
    }

    std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

}  // namespace

std::string random_bytes(std::size_t count) {
    std::string bytes(count, '\0');
    for (std::size_t filled = 0; filled < count;) {
        filled += check(::getrandom(bytes.data() + filled, count - filled, 0), "getrandom");
    }
    return bytes;
}

std::string random_hex(std::size_t bytes) { return to_hex(random_bytes(bytes)); }

std::string sha256(std::string_view data) {
    Sha256 hash;
    hash.add(data);
    return hash.finish();
}

std::string sha256_hex(std::string_view data) { return to_hex(sha256(data)); }

std::string sha256_file_hex(const Path& path) {
    const Fd file = open_file(path, O_RDONLY);
    Sha256 hash;
    std::string buffer(mib, '\0');
    while (const std::size_t count = check(::read(file.get(), buffer.data(), buffer.size()), "read")) {
        hash.add({buffer.data(), count});
    }
    return to_hex(hash.finish());
}

bool secrets_equal(std::string_view a, std::string_view b) {
    return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace berth
