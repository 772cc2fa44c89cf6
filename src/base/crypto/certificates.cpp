#include "base/crypto/certificates.hpp"

#include <fmt/format.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/crypto/crypto.hpp"
#include "base/text.hpp"

namespace berth::openssl {
namespace {

constexpr std::size_t max_common_name = 64;

void add_extensions(X509* certificate, X509* issuer, Role role, const std::string& names) {
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
    const auto add = [&](int kind, const std::string& value) {
        X509_EXTENSION* extension = X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str());
        const bool added = extension != nullptr && X509_add_ext(certificate, extension, -1) == 1;
        X509_EXTENSION_free(extension);
        require(added, "add an extension");
    };
    // Strict clients, such as Python's, insist on the key identifiers and the key usage.
    add(NID_subject_key_identifier, "hash");
    add(NID_authority_key_identifier, "keyid:always");
    if (role != Role::root) add(NID_ext_key_usage, role == Role::client ? "clientAuth" : "serverAuth");
    if (role >= Role::leaf) {
        add(NID_basic_constraints, "critical,CA:FALSE");
        add(NID_key_usage, "critical,digitalSignature");
        add(NID_subject_alt_name, names);
    } else {
        add(NID_basic_constraints, role == Role::root ? "critical,CA:TRUE,pathlen:1" : "critical,CA:TRUE,pathlen:0");
        add(NID_key_usage, "critical,keyCertSign,cRLSign");
    }
}

}  // namespace

Key make_key() {
    Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
    require(key != nullptr, "make a key");
    return key;
}

Key derive_key(std::string_view seed) {
    Key key(EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, reinterpret_cast<const unsigned char*>(seed.data()),
                                         seed.size()));
    require(key != nullptr, "make a key");
    return key;
}

std::string public_pem(const Key& key) {
    return written_by([&](BIO* bio) { return PEM_write_bio_PUBKEY(bio, key.get()); });
}

Key read_public_key(std::string_view pem) {
    Key key(PEM_read_bio_PUBKEY(reader_of(pem).get(), nullptr, nullptr, nullptr));
    require(key != nullptr, "read a public key");
    return key;
}

Certificate issue(const Issuer& issuer, Role role, const std::string& name, const Key& subject, Timestamp expires_at,
                  std::vector<std::string> aliases) {
    Certificate made(X509_new());
    require(made != nullptr, "make a certificate");
    X509* certificate = made.get();
    X509* signer = issuer.certificate ? issuer.certificate.get() : certificate;
    const auto name_it = [&](const char* field, const std::string& text) {
        return X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field, MBSTRING_ASC,
                                          reinterpret_cast<const unsigned char*>(text.c_str()), -1, -1, 0) == 1;
    };
    const std::string serial = "\x01" + random_bytes(16);
    require(
        X509_set_version(certificate, X509_VERSION_3) == 1 &&
            ASN1_STRING_set(X509_get_serialNumber(certificate), serial.data(), static_cast<int>(serial.size())) == 1 &&
            ASN1_TIME_set(X509_getm_notBefore(certificate), (now() - 24h) / 1'000'000) != nullptr &&
            ASN1_TIME_set(X509_getm_notAfter(certificate), expires_at / 1'000'000) != nullptr &&
            name_it("O", "Berth") && (name.size() > max_common_name || name_it("CN", name)) &&
            X509_set_issuer_name(certificate, X509_get_subject_name(signer)) == 1 &&
            X509_set_pubkey(certificate, subject.get()) == 1,
        "fill in a certificate");
    aliases.insert(aliases.begin(), "DNS:" + name);
    add_extensions(certificate, signer, role, join(aliases, ","));
    const EVP_MD* hash = EVP_PKEY_get_id(issuer.key.get()) == EVP_PKEY_ED25519 ? nullptr : EVP_sha256();
    require(X509_sign(certificate, issuer.key.get(), hash) > 0, "sign a certificate");
    return made;
}

std::string common_name(const X509* certificate) {
    std::array<char, max_common_name + 1> name{};
    X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), NID_commonName, name.data(), name.size());
    return name.data();
}

std::string hashed_name(const Certificate& certificate) {
    return fmt::format("{:08x}.0", X509_subject_name_hash(certificate.get()));
}

}  // namespace berth::openssl
