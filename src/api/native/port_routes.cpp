// Who may reach a port by its host name.
#include "api/port_proxy.hpp"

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

Task<> list_ports(Call& call) {
    json::array exposures;
    for (const Exposure& exposure : (co_await call.control().sandboxes().get(call.caller(), call.sandbox())).exposures)
        exposures.push_back(exposure_json(call, exposure));
    co_await call.reply(json::object{{"exposures", std::move(exposures)}});
}

Task<> set_port(Call& call, bool open) {
    const std::optional<std::uint16_t> port = parse_port(call.parameter("port"));
    if (!port) throw invalid_field("port", "must be between 1 and 65535");
    const Field body = call.body();
    if (body["protocol"]) body["protocol"].one_of({"tcp"});
    const Exposure wanted{*port, open,
                          body["visibility"] && body["visibility"].one_of({"private", "public"}) == "public"};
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
             trait::idempotent, "", 200, "PortChanged", [](Call& call) { return set_port(call, false); }},
        });
}

}  // namespace berth::api
