// The web console's files. It is a client of the API like any other, so they need no key.
#include "api/console_files.inc"
#include "api/core/call.hpp"

namespace berth::api {
namespace {

/// The terminal writes its own style sheets.
constexpr const char* content_policy =
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

Route file_route(const char* path, const char* operation_id, const std::string& media_type, std::string_view content) {
    const auto handler = [media_type, content](Call& call) {
        call.add_header("Content-Security-Policy", content_policy);
        call.add_header("Cross-Origin-Opener-Policy", "same-origin");
        call.add_header("Referrer-Policy", "no-referrer");
        call.add_header("Cache-Control", "no-cache");
        return call.reply_text(200, media_type + "; charset=utf-8", std::string(content));
    };
    return {Surface::open, "GET", path, operation_id, "The web console", trait::lenient, "", 200, media_type, handler};
}

}  // namespace

void add_console_routes(Routes& routes) {
    routes.insert(routes.end(), {file_route("/console", "getConsole", "text/html", index_html),
                                 file_route("/console/", "getConsoleDirectory", "text/html", index_html),
                                 file_route("/console/main.js", "getConsoleScript", "text/javascript", main_js),
                                 file_route("/console/main.css", "getConsoleStyle", "text/css", main_css),
                                 file_route("/console/icon.svg", "getConsoleIcon", "image/svg+xml", icon_svg)});
}

}  // namespace berth::api
