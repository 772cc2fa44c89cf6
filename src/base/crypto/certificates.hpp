// Issues the three levels of certificate that a guest sees: a deployment's root, a worker's intermediate, and a leaf.
#pragma once

#include "base/crypto/openssl.hpp"
#include "base/time.hpp"

namespace berth::openssl {

enum class Role : std::uint8_t { root, intermediate, leaf, client };

struct Issuer {
    Key key;
    Certificate certificate;  ///< Null while a root signs itself.
};

/// P-256.
Key make_key();
/// Ed25519, the same for the same 32 bytes.
Key derive_key(std::string_view seed);
std::string public_pem(const Key& key);
Key read_public_key(std::string_view pem);

/// Valid from a day ago, for clocks that lag. A leaf's `name` is its host's, and `aliases` are more, as
/// `DNS:NAME` or `IP:ADDRESS`.
Certificate issue(const Issuer& issuer, Role role, const std::string& name, const Key& subject, Timestamp expires_at,
                  std::vector<std::string> aliases = {});

std::string common_name(const X509* certificate);

/// The name under which OpenSSL looks for a certificate in a directory.
std::string hashed_name(const Certificate& certificate);

}  // namespace berth::openssl
