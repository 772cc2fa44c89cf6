#include "api/core/port_proxy.hpp"

#include <span>

#include "api/core/preview.hpp"
#include "gateway/codec/http1.hpp"

namespace berth::api {
namespace {

using channel::FrameType;

constexpr const char* token_header = "x-berth-token";
constexpr const char* protocol_header = "sec-websocket-protocol";
constexpr std::string_view preview_suffix = "-preview";

/// How long a request, or a connection that the guest has closed, may be silent.
constexpr auto silence_time = 10min;

bool is_berth_token(std::string_view text) {
    return (text.starts_with("dpt_") || text.starts_with("e2b_")) && text.size() >= 36 && is_lower_hex(text.substr(4));
}

/// The subprotocols that are a token of Berth's, or else those that are not.
std::vector<std::string> protocols_of(const http::Request& request, bool tokens) {
    std::vector<std::string> found;
    for (const std::string& entry : split(request.header(protocol_header).value_or(""), ',')) {
        if (!trim(entry).empty() && is_berth_token(trim(entry)) == tokens) found.emplace_back(trim(entry));
    }
    return found;
}

void drop_hop_by_hop(gateway::Fields& fields) {
    const std::vector<std::string> named = gateway::list_items(fields, "connection");
    std::erase_if(fields, [&](const gateway::Field& field) {
        return gateway::is_hop_by_hop(field.name) || std::ranges::count(named, to_lower(field.name)) != 0;
    });
}

void drop_preview_cookie(gateway::Fields& fields) {
    const std::string* header = gateway::find_field(fields, "cookie");
    std::vector<std::string> cookies = split(header != nullptr ? *header : "", ';');
    if (std::erase_if(cookies, is_preview_cookie) == 0) return;
    gateway::erase_fields(fields, "cookie");
    if (!cookies.empty()) fields.push_back({"cookie", std::string(trim(join(cookies, ";")))});
}

gateway::Head head_for_guest(const http::Request& request, const PortCall& call) {
    gateway::Head head{
        .method = request.method, .target = call.target, .authority = call.host, .upgrade = request.wants_websocket()};
    for (const auto& [name, value] : request.headers) head.fields.push_back({name, value});
    drop_hop_by_hop(head.fields);
    drop_preview_cookie(head.fields);
    for (const char* name : {token_header, protocol_header, "expect", "e2b-traffic-access-token"})
        gateway::erase_fields(head.fields, name);
    for (const auto& [name, value] : call.replaced) {
        gateway::erase_fields(head.fields, name);
        if (!value.empty()) head.fields.push_back({name, value});
    }
    if (is_berth_token(bearer_of(request).value_or(""))) gateway::erase_fields(head.fields, "authorization");
    if (is_berth_token(request.header("x-api-key").value_or(""))) gateway::erase_fields(head.fields, "x-api-key");
    if (const auto protocols = protocols_of(request, false); !protocols.empty())
        head.fields.push_back({protocol_header, join(protocols, ", ")});
    if (const auto length = request.header("content-length")) head.length = parse_integer(trim(split(*length, ',')[0]));
    head.has_body = head.length.value_or(0) != 0 || request.header("transfer-encoding");
    return head;
}

/// A `Domain` would send a guest's cookie to other sandboxes. So would a wide `Path`, where they share a host.
std::string confined_cookie(const std::string& cookie, const std::string& path_prefix) {
    const std::vector<std::string> parts = split(cookie, ';');
    std::string confined = parts[0];
    for (const std::string& attribute : std::span(parts).subspan(1)) {
        const std::string name = to_lower(trim(split(attribute, '=')[0]));
        if (name == "path" && !path_prefix.empty()) {
            const std::string_view path = trim(std::string_view(attribute).substr(attribute.find('=') + 1));
            confined.append("; Path=").append(path_prefix).append(path.starts_with('/') && path != "/" ? path : "");
        } else if (name != "domain") {
            confined += ";" + attribute;
        }
    }
    return confined;
}

Error bad_reply(const std::string& why) { return {Code::upstream_error, "the server in the sandbox " + why}; }

class Proxy {
public:
    Proxy(http::Exchange& exchange, channel::Conduit guest, const PortCall& call)
        : exchange_(exchange),
          guest_(std::move(guest)),
          allowed_(call.allowed),
          path_prefix_(call.path_prefix),
          replaced_in_reply_(call.replaced_in_reply),
          shares_origin_(call.shares_origin),
          may_idle_(call.may_idle) {}

    Task<> run(gateway::Head request) {
        upgrade_ = request.upgrade && !request.has_body;
        try {
            co_await both(until_failure(send_request(std::move(request))), pass_reply());
        } catch (const gateway::Refusal& refusal) {
            throw bad_reply(std::string("does not speak HTTP/1: ") + refusal.what());
        }
    }

private:
    Task<> until_failure(Task<> task) {
        const std::optional<Error> error = co_await attempt(std::move(task));
        if (!error || std::exchange(ended_, true)) co_return;
        throw Error(*error);
    }

    Task<bool> to_guest(std::string_view bytes) {
        co_await allowed_();
        const Deadline deadline = quiet_until_ = after(silence_time);
        co_return co_await guest_.write(bytes, [&] { return !ended_ && Clock::now() < deadline; });
    }

    Task<> send_request(gateway::Head head) {
        gateway::Http1Writer writer;
        std::string out;
        writer.head(out, head, true);
        for (bool more = head.has_body; co_await to_guest(out) && more && !ended_;) {
            std::optional<std::string> part;
            while (!ended_ && !(part = co_await exchange_.read_some(after(1s)))) {
            }
            if (!part) co_return;
            out.clear();
            more = !part->empty();
            if (more) {
                writer.before_piece(out, part->size());
                writer.after_piece(out.append(*part));
            } else {
                writer.end(out, {});
            }
        }
    }

    /// False at the end of the guest's bytes.
    Task<bool> fill() {
        for (;;) {
            co_await allowed_();
            if (ended_ || exchange_.client_gone()) throw Error(Code::invalid_request, "the client has gone");
            if (!may_idle_ && Clock::now() > quiet_until_) throw bad_reply("has fallen silent");
            const std::optional<channel::Frame> frame = co_await guest_.read(after(1s));
            if (!frame) continue;
            quiet_until_ = after(silence_time);
            if (frame->type != FrameType::data) co_return false;
            buffer_ = std::string(unread_) + frame->payload;
            unread_ = buffer_;
            co_return true;
        }
    }

    Task<gateway::Head> read_head() {
        for (int interim = 0; interim < 16; ++interim) {
            using enum gateway::Http1Reader::Kind;
            reader_ = gateway::Http1Reader(exchange_.request().method == "HEAD" ? response_to_head : response);
            std::optional<gateway::Head> head;
            while (!(head = reader_.head(unread_))) {
                if (!co_await fill()) throw bad_reply("closed the connection without a reply");
            }
            if (head->status >= 200 || (head->status == 101 && upgrade_)) co_return std::move(*head);
            if (head->status < 100 || head->status == 101) break;
        }
        throw bad_reply("sent a status that makes no sense");
    }

    Task<> pass_reply() {
        const ScopeExit end([this] { ended_ = true; });
        gateway::Head head = co_await read_head();
        drop_hop_by_hop(head.fields);
        std::erase_if(head.fields, [](const gateway::Field& field) {
            return gateway::is_named(field.name, "set-cookie") && is_preview_cookie(field.value);
        });
        for (gateway::Field& field : head.fields) {
            if (gateway::is_named(field.name, "set-cookie")) field.value = confined_cookie(field.value, path_prefix_);
        }
        if (head.status == 101) co_return co_await splice(std::move(head));
        // Nor may its reply change what a browser keeps for that origin.
        for (const char* name : {"clear-site-data", "service-worker-allowed"}) {
            if (shares_origin_) gateway::erase_fields(head.fields, name);
        }
        http::Headers headers = replaced_in_reply_;
        for (const auto& [name, value] : headers) gateway::erase_fields(head.fields, name);
        for (gateway::Field& field : head.fields) headers.emplace_back(std::move(field.name), std::move(field.value));
        // A page of the guest's must not act with the API's origin.
        if (shares_origin_) headers.emplace_back("Content-Security-Policy", "sandbox allow-scripts allow-forms");
        co_await exchange_.begin_stream(head.status, std::move(headers),
                                        head.status == 204 ? std::nullopt : head.length);
        while (!reader_.done()) {
            if (const std::optional<std::string_view> piece = reader_.body(unread_)) {
                co_await exchange_.write(*piece);
            } else if (!co_await fill() && !reader_.end_of_input()) {
                throw bad_reply("ended its reply early");
            }
        }
    }

    Task<> splice(gateway::Head head) {
        // A browser insists that one of its protocols be chosen.
        const std::vector<std::string> tokens = protocols_of(exchange_.request(), true);
        if (!tokens.empty() && gateway::find_field(head.fields, protocol_header) == nullptr)
            head.fields.push_back({protocol_header, tokens[0]});
        head.upgrade = true;
        head.length.reset();
        std::string reply;
        gateway::Http1Writer().head(reply, head, false);
        auto [socket, early] = exchange_.take_over();
        AsyncFd client(co_await boost::asio::this_coro::executor, std::move(socket));
        may_idle_ = true;
        co_await client.send(reply, after(silence_time));
        co_await both(until_failure(splice_in(client, std::move(early))), splice_out(client));
    }

    Task<> splice_in(AsyncFd& client, std::string bytes) {
        while (co_await to_guest(bytes)) {
            bytes.resize(channel::max_input);
            bytes.resize(co_await client.read(bytes, never));
            if (bytes.empty()) break;
        }
        guest_.end_input();
        // The guest has a moment to say its last.
        may_idle_ = false;
        quiet_until_ = after(5s);
    }

    Task<> splice_out(AsyncFd& client) {
        const ScopeExit end([&] {
            ended_ = true;
            client.close();
        });
        do {
            co_await client.send(std::exchange(unread_, {}), after(silence_time));
        } while (co_await fill());
    }

    http::Exchange& exchange_;
    channel::Conduit guest_;
    std::function<Task<>()> allowed_;
    std::string path_prefix_;
    http::Headers replaced_in_reply_;
    bool shares_origin_;
    gateway::Http1Reader reader_{gateway::Http1Reader::Kind::response};
    std::string buffer_;
    std::string_view unread_;
    bool may_idle_;
    bool upgrade_ = false;
    bool ended_ = false;
    Deadline quiet_until_ = after(silence_time);
};

/// The right to a port by its host name. It is checked again each second, so that closing a port ends its traffic.
class HostAccess {
public:
    HostAccess(control::ControlPlane& control, PortHost host, const http::Request& request)
        : control_(control), host_(std::move(host)), request_(request) {}

    Task<> check() {
        if (Clock::now() < valid_until_) co_return;
        const std::optional<Sandbox> sandbox = co_await control_.sandboxes().find(host_.sandbox);
        const Exposure exposure = sandbox ? sandbox->exposure_of(host_.port, false) : Exposure();
        // Without a right, a sandbox that exists looks like one that does not.
        if (host_.is_preview || !exposure.is_public || !exposure.open) {
            const Caller caller = co_await bearer();
            if (!sandbox || !caller.reaches(sandbox->org, sandbox->spec.network.scope))
                throw Error(Code::not_found, "there is no sandbox " + host_.sandbox.str());
        }
        if (!sandbox || !exposure.open)
            throw Error(Code::forbidden, "port " + std::to_string(host_.port) + " is closed");
        owner = {sandbox->org};
        valid_until_ = after(1s);
    }

    Caller owner;

private:
    Task<Caller> bearer() {
        if (host_.is_preview) {
            const Session session = co_await preview_session(control_, request_, host_.sandbox, host_.port);
            co_return Caller{session.org};
        }
        const std::optional<std::string> token = berth_token_of(request_);
        if (!token)
            throw Error(Code::unauthorized,
                        "the port is private: open a preview of it, or send an API key or a port session's token");
        if (!token->starts_with("dpt_")) {
            Caller caller = co_await control_.tenants().authenticate(*token, Dialect::native, false);
            caller.require_role(Role::member);
            co_return caller;
        }
        const Session session = co_await control_.sessions().authorize({}, *token);
        if (session.sandbox != host_.sandbox || session.port != host_.port)
            throw Error(Code::unauthorized, "the token is not for this port");
        co_return Caller{session.org};
    }

    control::ControlPlane& control_;
    PortHost host_;
    const http::Request& request_;
    Deadline valid_until_;
};

Task<> pass_to_host(control::ControlPlane& control, http::Exchange& exchange, PortHost host) {
    const http::Request& request = exchange.request();
    if (host.is_preview && is_preview_link(request))
        co_return co_await open_preview(control, exchange, host.sandbox, host.port);
    HostAccess access(control, host, request);
    co_await access.check();
    PortCall call{access.owner, host.sandbox, host.port, request.target, request.header("host").value_or(""), [&] {
                      return access.check();
                  }};
    if (host.is_preview) call.replaced_in_reply = preview_headers();
    co_await proxy_to_port(control, exchange, std::move(call));
}

}  // namespace

std::optional<PortHost> PortHost::parse(std::string_view host, const std::string& domain) {
    const std::string name = to_lower(host.substr(0, host.find(':')));
    const std::size_t dash = name.find('-');
    if (dash == std::string::npos || !name.ends_with("." + domain) || dash + domain.size() + 1 >= name.size())
        return std::nullopt;
    const std::optional<std::uint16_t> port = parse_port(name.substr(0, dash));
    std::string id = name.substr(dash + 1, name.size() - domain.size() - dash - 2);
    const bool is_preview = id.ends_with(preview_suffix);
    if (is_preview) id.resize(id.size() - preview_suffix.size());
    if (id.starts_with("sbx_") || id.starts_with("sbx-")) id.erase(0, 4);
    const std::optional<SandboxId> sandbox = sandbox_id_in((id.size() == 32 ? "i" : "sbx_") + id);
    if (!sandbox || !port) return std::nullopt;
    return PortHost{*sandbox, *port, is_preview};
}

std::string PortHost::str(const std::string& domain) const {
    return std::to_string(port) + "-" + compact_id(sandbox).substr(1) + std::string(is_preview ? preview_suffix : "") +
           "." + domain;
}

std::optional<std::string> berth_token_of(const http::Request& request) {
    if (std::optional<std::string> token = request.header(token_header)) return token;
    const std::vector<std::string> offered = protocols_of(request, true);
    return offered.empty() ? bearer_of(request) : offered[0];
}

std::size_t proxied_from(std::string_view target) {
    constexpr std::string_view proxy = "/proxy";
    for (const std::string_view prefix : {"/v1/sessions/", "/api/v1/sessions/"}) {
        const std::size_t slash = target.starts_with(prefix) ? target.find('/', prefix.size()) : std::string_view::npos;
        if (slash == std::string_view::npos || !target.substr(slash).starts_with(proxy)) continue;
        const std::size_t end = slash + proxy.size();
        if (end == target.size() || target[end] == '/' || target[end] == '?') return end;
    }
    return std::string_view::npos;
}

Task<> proxy_to_port(control::ControlPlane& control, http::Exchange& exchange, PortCall call) {
    if (!call.target.starts_with('/')) throw Error(Code::invalid_request, "the request's target must be a path");
    Proxy proxy(exchange, co_await control.guests().open_port(call.owner, call.sandbox, call.port), call);
    co_await proxy.run(head_for_guest(exchange.request(), call));
}

Task<> serve_port_host(control::ControlPlane& control, http::Exchange& exchange, PortHost host) {
    const std::optional<Error> error = co_await attempt(pass_to_host(control, exchange, host));
    if (!error) co_return;
    const bool is_for_tab = host.is_preview && exchange.request().header("accept").value_or("").contains("text/html");
    if (!is_for_tab || exchange.responded() || error->code() == Code::internal) throw Error(*error);
    co_await exchange.respond(error_page(*error));
}

Task<> serve_port_session(control::ControlPlane& control, http::Exchange& exchange, Session session) {
    const http::Request& request = exchange.request();
    std::string target = request.target.substr(std::min(proxied_from(request.target), request.target.size()));
    if (!target.starts_with('/')) target.insert(0, "/");
    control::Sessions::Guard guard(control.sessions(), session.id, session.key_id);
    co_await control.sessions().note_attached(session);
    // Development servers and Chromium refuse other names.
    const std::string host = "localhost:" + std::to_string(session.port);
    PortCall call{{session.org}, session.sandbox, session.port, std::move(target), host, [&] { return guard.check(); },
                  true};
    call.path_prefix = "/v1/sessions/" + session.public_id() + "/proxy";
    co_await proxy_to_port(control, exchange, std::move(call));
}

}  // namespace berth::api
