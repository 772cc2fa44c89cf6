#include "api/e2b/format/errors.hpp"

namespace berth::api::e2b {
namespace {

/// Whether the request has waited for room, and could wait more.
bool is_at_capacity(const Error& error) { return !error.detail("waited").empty(); }

int status_of(const Error& error) {
    if (is_at_capacity(error)) return 429;
    const Reason reason = error.reason();
    if (reason == Reason::no_space) return 507;
    if (reason == Reason::template_has_no_release || reason == Reason::template_release_not_found) return 404;
    const bool bad_request = error.code() == Code::wrong_shape || error.code() == Code::failed_precondition;
    return bad_request ? 400 : describe(error.code()).http_status;
}

std::pair<const char*, int> rpc_code_of(const Error& error) {
    if (error.is(Reason::path_exists)) return {"already_exists", 409};
    switch (status_of(error)) {
        case 400: return {"invalid_argument", 400};
        case 401: return {"unauthenticated", 401};
        case 403: return {"permission_denied", 403};
        case 404: return {"not_found", 404};
        case 405: return {"unimplemented", 405};
        case 408: return {"deadline_exceeded", 504};
        case 409: return {"failed_precondition", 400};
        case 413: return {"invalid_argument", 413};
        case 415: return {"unimplemented", 415};
        case 429:
        case 507: return {"resource_exhausted", 429};
        case 503: return {error.code() == Code::capacity_unavailable ? "resource_exhausted" : "unavailable", 503};
        default: return {"internal", 500};
    }
}

}  // namespace

json::object api_error(const Error& error) {
    // Harbor waits and tries again only for these words.
    const std::string lead =
        is_at_capacity(error) ? "you have reached the maximum number of concurrent sandboxes: " : "";
    json::object body{{"code", status_of(error)}, {"message", lead + printable(error.what(), 4000)}};
    if (const std::string id = error.detail("sandboxId"); !id.empty()) body["sandboxId"] = printable(id);
    return body;
}

json::object rpc_error(const Error& error) {
    return {{"code", rpc_code_of(error).first}, {"message", printable(error.what(), 4000)}};
}

http::Response with_error(http::Response response, const Error& error, Surface surface) {
    const bool rpc = surface == Surface::envd_rpc && error.code() != Code::upstream_error;
    json::object body = rpc ? rpc_error(error) : api_error(error);
    if (surface == Surface::e2b_volume) body["code"] = describe(error.code()).name;
    response.status = rpc ? rpc_code_of(error).second : status_of(error);
    response.body = to_text(body);
    // The SDKs' retries share one deadline. A second wait for room would run into it, and a timeout hides the cause.
    if (error.code() == Code::upstream_error || is_at_capacity(error)) {
        std::erase_if(response.headers, [](const auto& header) { return header.first == "Retry-After"; });
        response.headers.emplace_back("Should-Retry", "false");
    }
    return response;
}

Error sandbox_gone(const std::string& id, bool paused) {
    return {Code::upstream_error,
            std::string("The sandbox was not found") + (paused ? " running: it is paused, and connect resumes it" : ""),
            {{"sandboxId", id}}};
}

void refuse_option(const Field& field, const std::string& why) {
    if (field) throw field.invalid("is not supported by Berth: " + why);
}

}  // namespace berth::api::e2b
