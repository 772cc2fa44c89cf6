// Owners for OpenSSL's objects, and PEM.
#pragma once

#include <openssl/types.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace berth::openssl {

struct Free {
    void operator()(BIO* bio) const;
    void operator()(EVP_PKEY* key) const;
    void operator()(X509* certificate) const;
};
using Bio = std::unique_ptr<BIO, Free>;
using Key = std::unique_ptr<EVP_PKEY, Free>;
using Certificate = std::unique_ptr<X509, Free>;

/// Throws, with OpenSSL's reason, unless `ok`.
void require(bool ok, std::string_view step);

/// The reason for this thread's last error. It clears the errors.
std::string take_error();

Bio reader_of(std::string_view text);
std::string written_by(const std::function<int(BIO*)>& write);

/// Those that are well-formed, up to the first that is not.
std::vector<Certificate> read_certificates(std::string_view pem);
Certificate read_certificate(std::string_view pem);
Key read_key(std::string_view pem);

std::string to_pem(const Certificate& certificate);
std::string to_pem(const Key& key);

}  // namespace berth::openssl
