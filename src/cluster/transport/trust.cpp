#include "cluster/transport/trust.hpp"

#include <openssl/ssl.h>

#include "base/crypto/crypto.hpp"

namespace berth::cluster {
namespace {

/// A worker's is good for as long as its row says so.
constexpr auto certificate_time = 24h * 365 * 30;

TlsContext new_context() {
    TlsContext context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
    openssl::require(context != nullptr && SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION) == 1 &&
                         SSL_CTX_set_num_tickets(context.get(), 0) == 1,
                     "set up TLS");
    return context;
}

TlsContext mutual_context(const openssl::Certificate& own, const openssl::Key& key,
                          const openssl::Certificate& authority) {
    TlsContext context = new_context();
    openssl::require(SSL_CTX_use_certificate(context.get(), own.get()) == 1 &&
                         SSL_CTX_use_PrivateKey(context.get(), key.get()) == 1 &&
                         X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()), authority.get()) == 1,
                     "use the cluster's certificates");
    SSL_CTX_set_mode(context.get(), SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
    return context;
}

}  // namespace

Authority::Authority(const TimeSource& clock, std::string_view seed)
    : clock_(clock), issuer_{openssl::derive_key(seed)} {
    issuer_.certificate =
        openssl::issue(issuer_, openssl::Role::root, "Berth cluster", issuer_.key, clock_.now() + certificate_time);
}

TlsContext Authority::server_context() const {
    const openssl::Key key = openssl::make_key();
    return mutual_context(openssl::issue(issuer_, openssl::Role::leaf, "api", key, clock_.now() + certificate_time),
                          key, issuer_.certificate);
}

JoinReply Authority::admit(const std::string& node, const std::string& public_key) const {
    // For clients alone, so that no worker can pose as a replica.
    const openssl::Certificate certificate = openssl::issue(
        issuer_, openssl::Role::client, node, openssl::read_public_key(public_key), clock_.now() + certificate_time);
    return {node, openssl::to_pem(certificate), openssl::to_pem(issuer_.certificate)};
}

TlsContext client_context(const Credentials* credentials) {
    if (credentials == nullptr) return new_context();
    return mutual_context(openssl::read_certificate(credentials->joined.certificate),
                          openssl::read_key(credentials->key),
                          openssl::read_certificate(credentials->joined.authority));
}

std::string join_proof(const std::string& token, std::string_view side, const std::string& binding) {
    return to_hex(hmac_sha256(token, std::string(side) + binding));
}

}  // namespace berth::cluster
