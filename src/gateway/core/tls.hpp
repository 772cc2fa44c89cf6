// TLS on both sides: towards the guest with certificates from the worker, and towards hosts with theirs verified.
#pragma once

#include "base/crypto/openssl.hpp"
#include "gateway/core/stream.hpp"
#include "gateway/core/worker_link.hpp"

namespace berth::gateway {

class Tls {
public:
    explicit Tls(WorkerLink& worker);

    void trust(std::string roots_pem);

    /// Answers a guest's ClientHello in the name of `name`.
    Task<> accept(Stream& guest, std::string name);

    /// Throws a Refusal unless the host proves that it is `name`.
    Task<> connect(Stream& upstream, std::string name, bool offer_http2);

    static bool chose_http2(const Stream& stream);

private:
    struct Identity {
        std::vector<openssl::Certificate> chain;
        openssl::Key key;
        Timestamp renew_at = 0;
        Timestamp expires_at = 0;
    };
    using Context = std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)>;

    Task<std::shared_ptr<const Identity>> identity_for(std::string name);
    SSL_CTX* client_context();

    WorkerLink& worker_;
    Context server_;
    Context client_;
    std::string roots_pem_;
    std::map<std::string, std::shared_ptr<const Identity>> identities_;
};

}  // namespace berth::gateway
