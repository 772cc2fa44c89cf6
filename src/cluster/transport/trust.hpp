// Who is who in a cluster. Its CA is apart from the one that guests trust, under which workers can sign.
#pragma once

#include "base/crypto/certificates.hpp"
#include "cluster/messages.hpp"

namespace berth::cluster {

using TlsContext = std::shared_ptr<SSL_CTX>;

/// What a worker keeps from having joined.
struct Credentials {
    int format = 0;
    JoinReply joined;
    std::string key;
};
BERTH_RECORD(Credentials, format, joined, key)
constexpr int credentials_format = 1;

/// Every replica has the same one, since its key comes from `seed`.
class Authority {
public:
    Authority(const TimeSource& clock, std::string_view seed);

    /// Takes a client without a certificate too, which can only ask to join.
    TlsContext server_context() const;

    /// All but the proof and the guests' root.
    JoinReply admit(const std::string& node, const std::string& public_key) const;

private:
    const TimeSource& clock_;
    openssl::Issuer issuer_;
};

/// Without `credentials` it trusts any server, until that has given its proof.
TlsContext client_context(const Credentials* credentials);

/// Shows that `side` knows the token, to the other end of one connection and to nobody in between.
std::string join_proof(const std::string& token, std::string_view side, const std::string& binding);

}  // namespace berth::cluster
