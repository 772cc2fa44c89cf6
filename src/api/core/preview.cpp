#include "api/core/preview.hpp"

namespace berth::api {
namespace {

constexpr std::string_view link_prefix = "/.berth/preview?token=";
constexpr std::string_view plain_cookie = "berth_preview";

/// A browser lets no other host set a cookie with this prefix, but accepts it only over TLS.
constexpr std::string_view secure_cookie = "__Host-berth_preview";

/// Without TLS, another sandbox's page can add cookies of the same name for the whole domain.
constexpr int max_cookies_tried = 8;

bool is_secure(const http::Request& request) {
    return request.over_tls || request.header("x-forwarded-proto") == "https";
}

std::string cookie_start(const http::Request& request) {
    return std::string(is_secure(request) ? secure_cookie : plain_cookie) + "=";
}

Task<> authorize(control::ControlPlane& control, std::string token, Session& found) {
    found = co_await control.sessions().authorize({}, std::move(token));
}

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
    std::string cookie = cookie_start(request) + issued.token + "; Path=/; HttpOnly; SameSite=Lax";
    if (is_secure(request)) cookie += "; Secure";
    co_await exchange.respond({.status = 303,
                               .headers = {{"Location", issued.session.path.value},
                                           {"Set-Cookie", std::move(cookie)},
                                           {"Cache-Control", "no-store"}}});
}

Task<Session> preview_session(control::ControlPlane& control, const http::Request& request, SandboxId sandbox,
                              std::uint16_t port) {
    if (is_from_another_origin(request)) throw Error(Code::forbidden, "a preview does not serve other origins' pages");
    // It would outlive the preview, and be handed the next link.
    if (request.header("service-worker"))
        throw Error(Code::forbidden, "a preview cannot have a service worker: use `berth forward`, or a public port");
    const std::string start = cookie_start(request);
    int tried = 0;
    for (const std::string& part : split(request.header("cookie").value_or(""), ';')) {
        const std::string_view cookie = trim(part);
        if (!cookie.starts_with(start) || ++tried > max_cookies_tried) continue;
        Session session;
        const std::optional<Error> error =
            co_await attempt(authorize(control, std::string(cookie.substr(start.size())), session));
        if (error && error->code() != Code::unauthorized) throw Error(*error);
        if (!error && session.sandbox == sandbox && session.port == port) co_return session;
    }
    throw Error(Code::unauthorized,
                "this browser has no preview of the port, or the preview has ended: open a new one");
}

bool is_preview_cookie(std::string_view cookie) {
    // A browser sends a cookie that has no name as its value alone, so `=berth_preview=x` would pass for Berth's.
    cookie.remove_prefix(std::min(cookie.find_first_not_of("= \t"), cookie.size()));
    const std::string_view name = trim(cookie.substr(0, cookie.find('=')));
    return name == plain_cookie || name == secure_cookie;
}

http::Headers preview_headers() {
    return {{"Cache-Control", "no-store"}, {"Cross-Origin-Resource-Policy", "same-origin"}};
}

http::Response error_page(const Error& error) {
    http::Response page{.status = describe(error.code()).http_status,
                        .headers = preview_headers(),
                        .body = "Berth: " + printable(error.what(), 1000) + ".\n"};
    page.headers.emplace_back("Content-Type", "text/plain; charset=utf-8");
    page.headers.emplace_back("X-Content-Type-Options", "nosniff");
    return page;
}

}  // namespace berth::api
