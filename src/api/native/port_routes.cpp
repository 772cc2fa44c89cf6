// Who may reach a port by its host name.
#include "api/core/port_proxy.hpp"
#include "api/core/preview.hpp"
#include "api/e2b/traffic.hpp"
#include "api/native/format/views.hpp"

namespace berth::api {
namespace {

json::object exposure_json(const Call& call, const Exposure& exposure) {
    return {{"port", exposure.port},
            {"protocol", "tcp"},
            {"host", PortHost{call.sandbox(), exposure.port}.str(call.services().domain)},
            {"visibility", exposure.is_public ? "public" : "private"},
            {"desired_state", exposure.open ? "open" : "closed"},
            {"apply_state", "applied"},
            {"last_error", nullptr},
            {"last_bridge_status", nullptr},
            {"last_applied_bridge_generation", nullptr},
            {"last_observed_at", nullptr},
            {"created_at", to_rfc3339(exposure.created_at)},
            {"updated_at", to_rfc3339(exposure.updated_at)}};
}

/// What E2B's options have opened. Their host names hold the capability, so a reader does not get them.
json::array defaults_json(const Call& call, const Sandbox& sandbox) {
    json::array defaults;
    const auto add = [&](const std::string& ports, const std::string& label) {
        const std::string host = label + "-" + e2b::public_id(call.control(), sandbox) + "." +
                                 e2b::port_domain(call.services().domain, call.services().serves_tls);
        defaults.push_back(json::object{{"port", ports},
                                        {"visibility", "public"},
                                        {"desired_state", "open"},
                                        {"host", unless_empty(call.caller().role >= Role::member ? host : "")}});
    };
    if (sandbox.spec.ingress.public_ports) add("*", "PORT");
    for (const std::uint16_t port : {e2b::envd_port, interpreter_port}) {
        if (sandbox.spec.ingress.public_agent) add(std::to_string(port), std::to_string(port));
    }
    return defaults;
}

Task<> list_ports(Call& call) {
    const Sandbox sandbox = co_await call.control().sandboxes().get(call.caller(), call.sandbox());
    json::array exposures;
    for (const Exposure& exposure : sandbox.exposures) exposures.push_back(exposure_json(call, exposure));
    co_await call.reply(json::object{{"exposures", std::move(exposures)}, {"defaults", defaults_json(call, sandbox)}});
}

std::uint16_t port_in_path(const Call& call) {
    const std::optional<std::uint16_t> port = parse_port(call.parameter("port"));
    if (!port) throw invalid_field("port", "must be between 1 and 65535");
    return *port;
}

/// A browser takes `//host` and `/\host` for another site.
std::string page_in(const Field& field) {
    const std::string path = field.optional_text().value_or("/");
    if (!path.starts_with('/') || path.starts_with("//") ||
        std::ranges::any_of(path, [](char c) { return c <= ' ' || c > '~' || c == '\\'; }))
        throw field.invalid("must be a percent-encoded path that starts with one /");
    return path;
}

Task<> create_preview(Call& call) {
    const Sandbox sandbox = co_await call.control().sandboxes().get(call.caller(), call.sandbox());
    Session wanted{.kind = SessionKind::port,
                   .port = port_in_path(call),
                   .protocol = "http",
                   .awaits_browser = true,
                   .path = {page_in(call.body()["path"])}};
    if (!sandbox.exposure_of(wanted.port, false).open)
        throw Error(Code::conflict, "port " + std::to_string(wanted.port) + " is closed: open it first");
    const auto [session, token] =
        co_await call.control().sessions().create(call.caller(), sandbox.id, std::move(wanted), {});
    co_await call.reply(json::object{{"host", PortHost{sandbox.id, session.port, true}.str(call.services().domain)},
                                     {"target", preview_link(token)},
                                     {"expires_at", to_rfc3339(session.token_expires_at)},
                                     {"session_id", session.public_id()}});
}

Task<> set_port(Call& call, bool open) {
    const std::uint16_t port = port_in_path(call);
    const Field body = call.body();
    if (body["protocol"]) body["protocol"].one_of();
    const Exposure wanted{port, open, body["visibility"] && body["visibility"].one_of() == "public"};
    const Exposure exposure =
        co_await call.control().sandboxes().expose(call.caller(), call.sandbox(), wanted, call.idempotency());
    co_await call.reply(json::object{{"exposure", exposure_json(call, exposure)}});
}

}  // namespace

void add_port_routes(Routes& routes) {
    constexpr Surface api = Surface::management;
    const std::string ports = "/sandboxes/{sandbox_id}/ports";
    routes.insert(
        routes.end(),
        {
            {api, "GET", ports, "listPorts", "List the ports that have been opened or closed", 0, "", 200, "Exposures",
             list_ports},
            {api, "POST", ports + "/{port}/open", "openPort", "Serve a port by its host name, privately or to anyone",
             trait::idempotent, "?OpenPort", 200, "PortChanged", [](Call& call) { return set_port(call, true); }},
            {api, "POST", ports + "/{port}/close", "closePort", "Refuse a port's host name to everyone",
             trait::idempotent, "?OpenPort", 200, "PortChanged", [](Call& call) { return set_port(call, false); }},
            {api, "POST", ports + "/{port}/previews", "createPreview",
             "Make a link that lets one browser into a private port", 0, "?CreatePreview", 201, "Preview",
             create_preview},
        });
}

}  // namespace berth::api
