// A browser's way into a private port. A link that works once gives it a cookie for a host name that serves only
// previews of that port, so no page or service worker gets into that origin while the port is public. The cookie counts
// only on requests that the origin's own pages or the user make, and the guest never sees it.
#pragma once

#include "api/core/call.hpp"

namespace berth::api {

/// The target of a link, on the preview's host name.
std::string preview_link(const std::string& token);
bool is_preview_link(const http::Request& request);

/// Sets the cookie, and sends the browser on to the page.
Task<> open_preview(control::ControlPlane& control, http::Exchange& exchange, SandboxId sandbox, std::uint16_t port);

/// The session of the request's cookie. Throws if it has none for that port, or if the cookie does not count.
Task<Session> preview_session(control::ControlPlane& control, const http::Request& request, SandboxId sandbox,
                              std::uint16_t port);

/// For one cookie of a `Cookie` header, or the value of a `Set-Cookie`.
bool is_preview_cookie(std::string_view cookie);

/// They replace the guest's. Another origin's page could read a cached reply without asking the server.
http::Headers preview_headers();

/// An error for a person to read in a tab.
http::Response error_page(const Error& error);

}  // namespace berth::api
