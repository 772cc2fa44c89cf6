// The web console's files. It is a client of the API like any other, so they need no key.
#include "api/console_files.inc"
#include "api/core/call.hpp"

namespace berth::api {
namespace {

/// The terminal writes its own style sheets.
constexpr const char* content_policy =
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// The frame that draws a guest's screen has no origin, and can reach nothing.
constexpr const char* screen_policy =
    "sandbox allow-scripts; default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'";

Route file_route(const char* path, const char* operation_id, const std::string& media_type, std::string_view content,
                 const char* policy = content_policy) {
    const auto handler = [media_type, content, policy](Call& call) {
        call.add_header("Content-Security-Policy", policy);
        // Without an origin, it loads even its own script as a stranger.
        if (policy == screen_policy) call.add_header("Access-Control-Allow-Origin", "null");
        call.add_header("Cross-Origin-Opener-Policy", "same-origin");
        call.add_header("Referrer-Policy", "no-referrer");
        call.add_header("Cache-Control", "no-cache");
        return call.reply_text(200, media_type + "; charset=utf-8", std::string(content));
    };
    return {Surface::open, "GET", path, operation_id, "The web console", trait::lenient, "", 200, media_type, handler};
}

}  // namespace

void add_console_routes(Routes& routes) {
    routes.insert(
        routes.end(),
        {file_route("/console", "getConsole", "text/html", index_html),
         file_route("/console/", "getConsoleDirectory", "text/html", index_html),
         file_route("/console/main.js", "getConsoleScript", "text/javascript", main_js),
         file_route("/console/main.css", "getConsoleStyle", "text/css", main_css),
         file_route("/console/screen.html", "getConsoleScreen", "text/html", screen_html, screen_policy),
         file_route("/console/screen.js", "getConsoleScreenScript", "text/javascript", screen_js, screen_policy),
         file_route("/console/icon.svg", "getConsoleIcon", "image/svg+xml", icon_svg)});
}

}  // namespace berth::api
