#include "server/listener_tls.hpp"

#include "api/e2b/traffic.hpp"
#include "base/crypto/certificates.hpp"
#include "base/crypto/crypto.hpp"
#include "base/log.hpp"
#include "server/data_dir.hpp"

namespace berth::server {
namespace {

constexpr auto certificate_lifetime = 800 * 24h;
constexpr auto renewal_margin = 60 * 24h;

std::vector<std::string> names_of_listener(const Config& config) {
    std::vector<std::string> names{"DNS:localhost", "IP:127.0.0.1",
                                   "DNS:*." + api::e2b::port_domain(config.domain, true)};
    const std::string host = config.listen.substr(0, config.listen.rfind(':'));
    if (const auto address = Address::parse(host); address && host != "127.0.0.1" && host != "0.0.0.0")
        names.push_back("IP:" + address->str());
    return names;
}

}  // namespace

std::optional<http::Tls> listener_tls(const Config& config) {
    if (!config.tls) return std::nullopt;
    if (!config.tls_cert.empty()) return http::Tls(config.tls_cert, config.tls_key);

    const Path file = config.data_dir / "tls.pem";
    const Path authority_file = DataDir{config.data_dir}.tls_authority();
    const std::vector<std::string> names = names_of_listener(config);
    // PEM ignores the text before its first block.
    const std::string heading = "For " + config.domain + " " + join(names, " ") + ", until ";
    const std::string old = read_file_if_present(file).value_or("");
    if (old.starts_with(heading) && number_after(old, ", until ") > now() + renewal_margin && exists(authority_file))
        return http::Tls(file, file);

    // The authority's key is dropped at once, so a client that trusts it trusts this one certificate.
    const Timestamp expires_at = now() + certificate_lifetime;
    openssl::Issuer authority{openssl::make_key()};
    authority.certificate =
        openssl::issue(authority, openssl::Role::root, "Berth API " + random_hex(8), authority.key, expires_at);
    const openssl::Key key = openssl::make_key();
    const openssl::Certificate leaf =
        openssl::issue(authority, openssl::Role::leaf, config.domain, key, expires_at, names);
    std::filesystem::remove(file);
    replace_file(authority_file, openssl::to_pem(authority.certificate), 0644);
    replace_file(file, heading + std::to_string(expires_at) + "\n" + openssl::to_pem(leaf) + openssl::to_pem(key));
    log::info("made a TLS certificate, for which clients must trust " + authority_file.string());
    return http::Tls(file, file);
}

}  // namespace berth::server
