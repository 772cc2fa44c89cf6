// HTTP and WebSocket into a guest. Its replies are parsed and framed anew, so it cannot answer a later request.
#pragma once

#include "api/core/call.hpp"

namespace berth::api {

/// `PORT-ID.DOMAIN`, or `PORT-ID-preview.DOMAIN`.
struct PortHost {
    SandboxId sandbox;
    std::uint16_t port = 0;
    bool is_preview = false;

    static std::optional<PortHost> parse(std::string_view host, const std::string& domain);
    std::string str(const std::string& domain) const;
};

/// The key or session token of a request that may also carry the application's own credentials.
std::optional<std::string> berth_token_of(const http::Request& request);

/// Where the guest's part begins in the target of a session's proxy, or npos.
std::size_t proxied_from(std::string_view target);

struct PortCall {
    Caller owner;
    SandboxId sandbox;
    std::uint16_t port = 0;
    std::string target;
    std::string host;
    std::function<Task<>()> allowed;  ///< Throws once the client has lost its right.
    bool shares_origin = false;       ///< With the API.
    bool may_idle = false;
    http::Headers replaced;   ///< Those with no value are only removed.
    std::string path_prefix;  ///< What the client has in front of `target`.
    http::Headers replaced_in_reply;
};

Task<> proxy_to_port(control::ControlPlane& control, http::Exchange& exchange, PortCall call);
Task<> serve_port_host(control::ControlPlane& control, http::Exchange& exchange, PortHost host);
Task<> serve_port_session(control::ControlPlane& control, http::Exchange& exchange, Session session);

}  // namespace berth::api
