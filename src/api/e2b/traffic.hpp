// Requests that name a sandbox and one of its ports, and the tokens that open them.
#pragma once

#include "api/core/call.hpp"

namespace berth::api::e2b {

/// Berth answers on it itself. The version is one at which the SDKs offer all that Berth has.
constexpr std::uint16_t envd_port = 49983;
constexpr const char* envd_version = "0.6.13";

struct Address {
    std::string sandbox;  ///< As it was sent.
    std::int64_t port = envd_port;
    bool by_host = false;

    /// From the host name `PORT-ID.DOMAIN`, or else from the headers, or else from the access token.
    static std::optional<Address> of(const http::Request& request);
};

/// Clients refuse a certificate for `*.localhost`.
inline std::string port_domain(const std::string& domain, bool with_tls) {
    return with_tls && domain == "localhost" ? "berth.localhost" : domain;
}

/// With the port on which the client has reached the server.
std::string domain_for(const Call& call);

std::string access_token(control::ControlPlane& control, const store::TokenGrant& grant);
std::string traffic_token(control::ControlPlane& control, const store::TokenGrant& grant);

/// The id of the API key that was given the request's access token, if that is one of the sandbox's.
Task<std::optional<std::string>> access_token_holder(control::ControlPlane& control, const http::Request& request,
                                                     SandboxId id);

/// The sandbox's id for members. Where an id alone opens something, it ends in a capability that readers do not get.
std::string public_id(control::ControlPlane& control, const Sandbox& sandbox);
bool has_capability(control::ControlPlane& control, const Address& address, const Sandbox& sandbox);

/// What E2B would call it. One that is being deleted is neither.
bool is_running(const Sandbox& sandbox);
bool is_paused(const Sandbox& sandbox);

/// These throw `sandbox_gone`.
Task<Sandbox> find_addressed(control::ControlPlane& control, std::string id);
Task<> require_running(control::ControlPlane& control, std::string id);

/// What E2B tells a sandbox's processes about it.
Environment e2b_variables(control::ControlPlane& control, const Sandbox& sandbox);

Task<> serve_port(control::ControlPlane& control, http::Exchange& exchange, Address address);

}  // namespace berth::api::e2b
