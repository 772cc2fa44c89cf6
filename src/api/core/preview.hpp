// A browser's way into a private port. A link that works once gives it a cookie for that port's host name. The cookie
// counts only on requests that the port's own pages or the user make, and the guest can neither read nor set it.
#pragma once

#include "api/core/call.hpp"

namespace berth::api {

/// The target of a link, on the port's host name.
std::string preview_link(const std::string& token);
bool is_preview_link(const http::Request& request);

/// Sets the cookie, and sends the browser on to the page.
Task<> open_preview(control::ControlPlane& control, http::Exchange& exchange, SandboxId sandbox, std::uint16_t port);

/// The token in the cookie. Throws `forbidden` if the request is one for which the cookie does not count.
std::optional<std::string> preview_token_of(const http::Request& request);

/// For one cookie of a `Cookie` header, or the value of a `Set-Cookie`.
bool is_preview_cookie(std::string_view cookie);

}  // namespace berth::api
