#include "api/core/preview.hpp"

namespace berth::api {
namespace {

constexpr std::string_view link_prefix = "/.berth/preview?token=";
constexpr std::string_view cookie_name = "berth_preview";

/// Other sandboxes share the domain, so `SameSite` does not keep their pages from having the cookie sent.
bool is_from_another_origin(const http::Request& request) {
    if (const std::optional<std::string> site = request.header("sec-fetch-site")) {
        const bool opens_page = request.method == "GET" && request.header("sec-fetch-dest") == "document";
        return *site != "same-origin" && *site != "none" && !opens_page;
    }
    const std::optional<std::string> origin = request.header("origin");
    return origin && !to_lower(*origin).ends_with("://" + to_lower(request.header("host").value_or("")));
}

}  // namespace

std::string preview_link(const std::string& token) { return std::string(link_prefix) + token; }

bool is_preview_link(const http::Request& request) {
    return request.method == "GET" && request.target.starts_with(link_prefix);
}

Task<> open_preview(control::ControlPlane& control, http::Exchange& exchange, SandboxId sandbox, std::uint16_t port) {
    const http::Request& request = exchange.request();
    const control::IssuedSession issued =
        co_await control.sessions().open_preview(std::move(sandbox), port, request.target.substr(link_prefix.size()));
    std::string cookie = std::string(cookie_name) + "=" + issued.token + "; Path=/; HttpOnly; SameSite=Lax";
    if (request.over_tls || request.header("x-forwarded-proto") == "https") cookie += "; Secure";
    co_await exchange.respond({.status = 303,
                               .headers = {{"Location", issued.session.path.value},
                                           {"Set-Cookie", std::move(cookie)},
                                           {"Cache-Control", "no-store"}}});
}

std::optional<std::string> preview_token_of(const http::Request& request) {
    const std::vector<std::string> cookies = split(request.header("cookie").value_or(""), ';');
    const auto found = std::ranges::find_if(cookies, is_preview_cookie);
    if (found == cookies.end()) return std::nullopt;
    if (is_from_another_origin(request))
        throw Error(Code::forbidden, "the port is private, and a preview of it does not serve other origins' pages");
    // It would outlive the preview, and be handed the next link.
    if (request.header("service-worker"))
        throw Error(Code::forbidden, "a preview cannot have a service worker: use `berth forward`, or a public port");
    return std::string(trim(std::string_view(*found).substr(found->find('=') + 1)));
}

bool is_preview_cookie(std::string_view cookie) {
    // A browser sends a cookie that has no name as its value alone, so `=berth_preview=x` would pass for Berth's.
    cookie.remove_prefix(std::min(cookie.find_first_not_of("= \t"), cookie.size()));
    return trim(cookie.substr(0, cookie.find('='))) == cookie_name;
}

}  // namespace berth::api
