#include "api/e2b/traffic.hpp"

#include "api/core/port_proxy.hpp"
#include "api/e2b/format/errors.hpp"
#include "base/crypto/crypto.hpp"

namespace berth::api::e2b {
namespace {

Task<std::optional<std::string>> holder_of(control::ControlPlane& control, SandboxId id,
                                           std::optional<std::string> sent, decltype(&access_token) token_of) {
    if (!sent) co_return std::nullopt;
    for (store::TokenGrant& grant : co_await control.tokens().grants_of(id.str())) {
        if (secrets_equal(*sent, token_of(control, grant))) co_return std::move(grant.key_id);
    }
    co_return std::nullopt;
}

/// The right to a port. It is checked again each second, so that closing a port ends its traffic.
class PortRight {
public:
    PortRight(control::ControlPlane& control, const http::Request& request, Address address)
        : control_(control), request_(request), address_(std::move(address)) {}

    Task<> check() {
        if (Clock::now() < valid_until_) co_return;
        sandbox = co_await find_addressed(control_, address_.sandbox);
        const Exposure exposure = sandbox.exposure_of(address_.port, has_capability(control_, address_, sandbox));
        if (!exposure.is_public) co_await require_token();
        if (!exposure.open) throw Error(Code::forbidden, "port " + std::to_string(address_.port) + " is closed");
        valid_until_ = after(1s);
    }

    Sandbox sandbox;

private:
    Task<> require_token() const {
        if (co_await access_token_holder(control_, request_, sandbox.id)) co_return;
        const bool for_interpreter = address_.port == interpreter_port;
        if (for_interpreter && sandbox.spec.ingress.public_agent && has_capability(control_, address_, sandbox))
            co_return;
        // The SDKs manage contexts without the access token. The traffic token must not be enough to run code.
        const bool for_contexts = request_.target.starts_with("/contexts") && is_plain_path(request_.target);
        if (for_interpreter && !for_contexts)
            throw Error(Code::unauthorized, "send the sandbox's token as X-Access-Token");
        if (!co_await holder_of(control_, sandbox.id, request_.header("e2b-traffic-access-token"), traffic_token))
            throw Error(Code::forbidden, "the port is private: send the sandbox's E2B-Traffic-Access-Token");
    }

    control::ControlPlane& control_;
    const http::Request& request_;
    Address address_;
    Deadline valid_until_;
};

std::string host_for_guest(const Sandbox& sandbox, const http::Request& request, const Address& address) {
    const std::string port = std::to_string(address.port);
    std::string host = sandbox.spec.ingress.host_mask.value_or("");
    if (host.empty()) return address.by_host ? request.header("host").value_or("") : "localhost:" + port;
    constexpr std::string_view slot = "${PORT}";
    for (std::size_t at = 0; (at = host.find(slot)) != std::string::npos;) host.replace(at, slot.size(), port);
    return host;
}

}  // namespace

std::optional<Address> Address::of(const http::Request& request) {
    const std::vector<std::string> label = split(split(to_lower(request.header("host").value_or("")), '.')[0], '-');
    if (label.size() == 2 && sandbox_id_in(label[1]))
        return Address{label[1], parse_integer(label[0]).value_or(0), true};
    const std::optional<std::string> id = request.header("e2b-sandbox-id");
    const std::string in_token = request.header("x-access-token").value_or("").substr(0, 33);
    if (!id) return sandbox_id_in(in_token) ? std::optional(Address{in_token}) : std::nullopt;
    const std::optional<std::string> port = request.header("e2b-sandbox-port");
    return Address{*id, port ? parse_integer(*port).value_or(0) : envd_port};
}

std::string domain_for(const Call& call) {
    const std::optional<std::uint16_t> port = parse_port(split(call.header("host").value_or(""), ':').back());
    return port_domain(call.services().domain, call.services().serves_tls) + (port ? ":" + std::to_string(*port) : "");
}

std::string access_token(control::ControlPlane& control, const store::TokenGrant& grant) {
    // It names its sandbox, since after a `connect` some SDKs send nothing else that does.
    return compact_id(SandboxId::parse(grant.subject)) + control.tokens().token(grant, "access");
}

std::string traffic_token(control::ControlPlane& control, const store::TokenGrant& grant) {
    return control.tokens().token(grant, "traffic");
}

Task<std::optional<std::string>> access_token_holder(control::ControlPlane& control, const http::Request& request,
                                                     SandboxId id) {
    return holder_of(control, std::move(id), request.header("x-access-token"), access_token);
}

std::string public_id(control::ControlPlane& control, const Sandbox& sandbox) {
    const Ingress& ingress = sandbox.spec.ingress;
    if (!ingress.public_ports && !ingress.public_agent) return compact_id(sandbox.id);
    return compact_id(sandbox.id) +
           control.secrets().token_for("capability " + sandbox.id.str()).substr(0, capability_size);
}

bool has_capability(control::ControlPlane& control, const Address& address, const Sandbox& sandbox) {
    return secrets_equal(address.sandbox, public_id(control, sandbox));
}

bool is_running(const Sandbox& sandbox) {
    using enum State;
    return sandbox.awaits_use ||
           std::ranges::count(std::array{creating, running, starting, resuming, restoring}, sandbox.displayed()) != 0;
}

bool is_paused(const Sandbox& sandbox) { return !is_running(sandbox) && sandbox.displayed() != State::deleting; }

Task<Sandbox> find_addressed(control::ControlPlane& control, std::string id) {
    std::optional<Sandbox> found;
    if (const std::optional<SandboxId> parsed = sandbox_id_in(id)) found = co_await control.sandboxes().find(*parsed);
    if (!found || found->displayed() == State::deleting) throw sandbox_gone(id);
    co_return std::move(*found);
}

Task<> require_running(control::ControlPlane& control, std::string id) {
    if (!is_running(co_await find_addressed(control, id))) throw sandbox_gone(id, true);
}

Environment e2b_variables(control::ControlPlane& control, const Sandbox& sandbox) {
    return {{"E2B_SANDBOX", "true"},
            {"E2B_SANDBOX_ID", public_id(control, sandbox)},
            {"E2B_TEMPLATE_ID", TemplateRef::parse(sandbox.spec.template_ref).name}};
}

Task<> serve_port(control::ControlPlane& control, http::Exchange& exchange, Address address) {
    if (address.port < 1 || address.port > 65535) throw invalid_field("the port", "must be from 1 to 65535");
    const http::Request& request = exchange.request();
    PortRight right(control, request, address);
    co_await right.check();
    const Sandbox sandbox = right.sandbox;
    PortCall call{.owner = {sandbox.org},
                  .sandbox = sandbox.id,
                  .port = static_cast<std::uint16_t>(address.port),
                  .target = request.target,
                  .host = host_for_guest(sandbox, request, address),
                  .allowed = [&] { return right.check(); },
                  .shares_origin = !address.by_host,
                  .may_idle = address.port == interpreter_port,
                  .replaced = {{"e2b-sandbox-id", ""}, {"e2b-sandbox-port", ""}}};
    if (request.header("x-access-token").value_or("").starts_with(compact_id(sandbox.id)))
        call.replaced.emplace_back("x-access-token", "");
    // The interpreter was started before the sandbox had any variables.
    if (address.port == interpreter_port && request.target == "/execute") {
        Environment variables = sandbox.variables();
        variables.merge(e2b_variables(control, sandbox));
        call.replaced.emplace_back("x-berth-environment", to_base64(encode(variables)));
    }

    const std::optional<Error> error = co_await attempt(proxy_to_port(control, exchange, std::move(call)));
    if (!error) co_return;
    if (error->is(Reason::sandbox_not_running)) throw sandbox_gone(address.sandbox, true);
    co_await require_running(control, address.sandbox);
    if (error->code() != Code::upstream_error) throw Error(*error);
    const char* hint =
        address.port == interpreter_port ? "; running code needs code-interpreter-v1, or a template built from it" : "";
    throw Error(Code::upstream_error,
                std::string("The sandbox is running but port is not open: ") + error->what() + hint,
                {{"sandboxId", address.sandbox}});
}

}  // namespace berth::api::e2b
