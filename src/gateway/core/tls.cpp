#include "gateway/core/tls.hpp"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "gateway/core/exchange.hpp"

namespace berth::gateway {
namespace {

using openssl::require;

constexpr std::size_t max_identities = 512;
constexpr auto handshake_time = 20s;

/// In ALPN's form, the preferred one first.
constexpr std::string_view both_versions = "\x02h2\x08http/1.1";
constexpr std::string_view version_1 = both_versions.substr(3);
constexpr std::string_view any_version = "\x02h2\x08http/1.1\x08http/1.0";

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

int choose_protocol(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* size, const unsigned char* offered,
                    unsigned offered_size, void* /*argument*/) {
    const int result = SSL_select_next_proto(const_cast<unsigned char**>(chosen), size, bytes_of(any_version),
                                             any_version.size(), offered, offered_size);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

SSL_CTX* make_context(const SSL_METHOD* method) {
    SSL_CTX* context = SSL_CTX_new(method);
    require(context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) == 1, "set up TLS");
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    return context;
}

}  // namespace

Tls::Tls(WorkerLink& worker)
    : worker_(worker), server_(make_context(TLS_server_method()), SSL_CTX_free), client_(nullptr, SSL_CTX_free) {
    SSL_CTX_set_alpn_select_cb(server_.get(), choose_protocol, nullptr);
}

void Tls::trust(std::string roots_pem) {
    if (roots_pem != roots_pem_) client_.reset();
    roots_pem_ = std::move(roots_pem);
}

/// Made on first use, because parsing the roots takes longer than all else in a gateway's start.
SSL_CTX* Tls::client_context() {
    if (client_) return client_.get();
    Context context(make_context(TLS_client_method()), SSL_CTX_free);
    SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
    X509_STORE* store = SSL_CTX_get_cert_store(context.get());
    X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    for (const openssl::Certificate& root : openssl::read_certificates(roots_pem_))
        require(X509_STORE_add_cert(store, root.get()) == 1, "trust a root");
    client_ = std::move(context);
    return client_.get();
}

Task<std::shared_ptr<const Tls::Identity>> Tls::identity_for(std::string name) {
    if (const auto found = identities_.find(name); found != identities_.end()) {
        if (now() < (worker_.connected() ? found->second->renew_at : found->second->expires_at))
            co_return found->second;
    }
    const auto leaf = from_json<channel::Leaf>(co_await worker_.call("certify", to_json(name)));
    if (identities_.size() >= max_identities) identities_.clear();
    co_return identities_[name] = std::make_shared<const Identity>(
        openssl::read_certificates(leaf.chain), openssl::read_key(leaf.key), leaf.renew_at, leaf.expires_at);
}

Task<> Tls::accept(Stream& guest, std::string name) {
    const std::shared_ptr<const Identity> identity = co_await identity_for(std::move(name));
    Ssl ssl(SSL_new(server_.get()));
    require(ssl && SSL_use_cert_and_key(ssl.get(), identity->chain.at(0).get(), identity->key.get(), nullptr, 1) == 1,
            "use a certificate");
    for (std::size_t i = 1; i < identity->chain.size(); ++i)
        require(SSL_add1_chain_cert(ssl.get(), identity->chain[i].get()) == 1, "use a certificate");
    SSL_set_accept_state(ssl.get());
    co_await guest.start_tls(std::move(ssl), after(head_time));
}

Task<> Tls::connect(Stream& upstream, std::string name, bool offer_http2) {
    Ssl ssl(SSL_new(client_context()));
    const std::string_view protocols = offer_http2 ? both_versions : version_1;
    require(ssl && SSL_set_tlsext_host_name(ssl.get(), name.c_str()) == 1 &&
                SSL_set1_host(ssl.get(), name.c_str()) == 1 &&
                SSL_set_alpn_protos(ssl.get(), bytes_of(protocols), protocols.size()) == 0,
            "start TLS");
    SSL_set_hostflags(ssl.get(), X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    SSL_set_connect_state(ssl.get());
    const std::optional<Error> error = co_await attempt(upstream.start_tls(std::move(ssl), after(handshake_time)));
    if (!error) co_return;
    const long verdict = upstream.tls() != nullptr ? SSL_get_verify_result(upstream.tls()) : X509_V_OK;
    if (verdict == X509_V_OK) throw Refusal(502, "upstream", "TLS with " + name + " failed: " + error->what());
    throw Refusal(502, "upstream certificate",
                  "the certificate of " + name + " was refused: " + X509_verify_cert_error_string(verdict));
}

bool Tls::chose_http2(const Stream& stream) {
    const unsigned char* protocol = nullptr;
    unsigned size = 0;
    if (stream.tls() != nullptr) SSL_get0_alpn_selected(stream.tls(), &protocol, &size);
    return std::string_view(reinterpret_cast<const char*>(protocol), size) == "h2";
}

}  // namespace berth::gateway
