#include "base/crypto/openssl.hpp"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/error.hpp"

namespace berth::openssl {

Bio reader_of(std::string_view text) {
    Bio bio(BIO_new_mem_buf(text.empty() ? "" : text.data(), static_cast<int>(text.size())));
    require(bio != nullptr, "read PEM");
    return bio;
}

std::string written_by(const std::function<int(BIO*)>& write) {
    const Bio bio(BIO_new(BIO_s_mem()));
    require(bio && write(bio.get()) == 1, "write PEM");
    char* data = nullptr;
    const auto size = static_cast<std::size_t>(BIO_get_mem_data(bio.get(), &data));
    return {data, size};
}

void Free::operator()(BIO* bio) const { BIO_free_all(bio); }
void Free::operator()(EVP_PKEY* key) const { EVP_PKEY_free(key); }
void Free::operator()(X509* certificate) const { X509_free(certificate); }

std::string take_error() {
    const char* reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    return reason != nullptr ? reason : "no reason given";
}

void require(bool ok, std::string_view step) {
    if (!ok) throw Error(Code::internal, "OpenSSL could not " + std::string(step) + ": " + take_error());
}

std::vector<Certificate> read_certificates(std::string_view pem) {
    const Bio bio = reader_of(pem);
    std::vector<Certificate> certificates;
    while (X509* certificate = PEM_read_bio_X509(bio.get(), nullptr, nullptr, nullptr))
        certificates.emplace_back(certificate);
    ERR_clear_error();
    return certificates;
}

Certificate read_certificate(std::string_view pem) {
    Certificate certificate(PEM_read_bio_X509(reader_of(pem).get(), nullptr, nullptr, nullptr));
    require(certificate != nullptr, "read a certificate");
    return certificate;
}

Key read_key(std::string_view pem) {
    Key key(PEM_read_bio_PrivateKey(reader_of(pem).get(), nullptr, nullptr, nullptr));
    require(key != nullptr, "read a key");
    return key;
}

std::string to_pem(const Certificate& certificate) {
    return written_by([&](BIO* bio) { return PEM_write_bio_X509(bio, certificate.get()); });
}

std::string to_pem(const Key& key) {
    return written_by(
        [&](BIO* bio) { return PEM_write_bio_PrivateKey(bio, key.get(), nullptr, nullptr, 0, nullptr, nullptr); });
}

}  // namespace berth::openssl
