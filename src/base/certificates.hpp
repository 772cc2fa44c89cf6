// Issues the three levels of certificate that a guest sees: a deployment's root, a worker's intermediate, and a leaf.
#pragma once

#include "base/openssl.hpp"
#include "base/time.hpp"

namespace berth::openssl {

enum class Role : std::uint8_t { root, intermediate, leaf };

struct Issuer {
    Key key;
    Certificate certificate;  ///< Null while a root signs itself.
};

/// P-256.
Key make_key();
std::string public_pem(const Key& key);
Key read_public_key(std::string_view pem);

/// Valid from a day ago, for clocks that lag. A leaf's `name` is its host's.
Certificate issue(const Issuer& issuer, Role role, const std::string& name, const Key& subject, Timestamp expires_at);

/// The name under which OpenSSL looks for a certificate in a directory.
std::string hashed_name(const Certificate& certificate);

}  // namespace berth::openssl
