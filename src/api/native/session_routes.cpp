// Sessions of every kind, and what their tokens open.
#include "api/core/port_proxy.hpp"
#include "api/native/attachment.hpp"
#include "api/native/format/requests.hpp"
#include "api/native/format/views.hpp"
#include "api/native/process_output.hpp"

namespace berth::api {
namespace {

ProcessId session_in_path(const Call& call) { return Session::parse_id(call.parameter("session_id")); }

Task<> issue_session(Call& call, Session wanted) {
    const control::IssuedSession issued =
        co_await call.control().sessions().create(call.caller(), call.sandbox(), std::move(wanted), call.idempotency());
    co_await call.reply(session_json(issued.session, issued.token));
}

Task<> create_terminal(Call& call) {
    const Field body = call.body();
    return issue_session(
        call, {.kind = SessionKind::terminal,
               .command = {.argv = body["command"] ? read_argv(body["command"]) : std::vector<std::string>{"/bin/sh"},
                           .env = read_env(body["env"]),
                           .cwd = body["cwd"].optional_text(),
                           .user = body["user"].optional_text(),
                           .pty = body["size"] ? read_terminal_size(body["size"]) : TerminalSize()}});
}

Task<> create_watch(Call& call) {
    const Field body = call.body();
    return issue_session(call, {.kind = SessionKind::file_watch,
                                .command = {.user = body["user"].optional_text()},
                                .path = read_path(body, "path"),
                                .recursive = body["recursive"].boolean_or(false)});
}

std::uint16_t port_in_body(const Call& call) { return static_cast<std::uint16_t>(call.body()["port"].integer()); }

Task<> create_port(Call& call) {
    const Field protocol = call.body()["protocol"];
    return issue_session(call, {.kind = SessionKind::port,
                                .port = port_in_body(call),
                                .protocol = protocol ? protocol.one_of({"http", "tcp"}) : "http"});
}

Task<> create_protocol(Call& call) {
    return issue_session(call, {.kind = SessionKind::protocol,
                                .port = port_in_body(call),
                                .protocol = call.body()["protocol"].one_of({"cdp"})});
}

Task<Session> session_by_header(Call& call) {
    session_in_path(call);
    const std::optional<std::string> token = berth_token_of(call.exchange().request());
    if (!token) throw Error(Code::unauthorized, "send the session's token as `Authorization: Bearer TOKEN`");
    co_return co_await authorize_session(call, *token);
}

Task<> session_events(Call& call) {
    Session session = co_await session_by_header(call);
    const std::string id = session.public_id();
    if (session.port != 0) throw Error(Code::invalid_request, "a port session has no events");
    if (session.kind == SessionKind::file_watch) {
        control::FileWatch watch(call.control().guests(), call.control().sessions(), session);
        co_await watch.connect();
        co_await call.control().sessions().note_attached(session);
        co_await call.begin_events();
        co_return co_await stream_changes(call, watch, id);
    }
    if (!session.started) start_without_websocket(session.command);
    const auto reader = co_await call.control().commands().attach(std::move(session), call.last_event_id());
    co_await call.begin_events();
    co_await stream_output(call, *reader, id);
}

Task<> attach_session(Call& call) {
    session_in_path(call);
    return attach(call, berth_token_of(call.exchange().request()));
}

Task<> proxy_session(Call& call) {
    Session session = co_await session_by_header(call);
    if (session.port == 0) throw Error(Code::invalid_request, "the session is not for a port");
    co_await serve_port_session(call.control(), call.exchange(), std::move(session));
}

Task<> list_sessions(Call& call) {
    const std::optional<std::string> name = call.query("kind");
    const std::optional<SessionKind> kind = name.and_then(enum_named<SessionKind>);
    store::Page<Session> page =
        co_await call.control().sessions().list(call.caller(), call.sandbox(), kind, call.page());
    if (name && !kind) page = {};
    co_await call.reply_page(std::move(page), [](const Session& session) { return session_json(session); });
}

Task<> get_session(Call& call) {
    co_await call.reply(
        session_json(co_await call.control().sessions().get(call.caller(), call.sandbox(), session_in_path(call))));
}

Task<> renew_session(Call& call) {
    const control::IssuedSession issued =
        co_await call.control().sessions().renew(call.caller(), call.sandbox(), session_in_path(call));
    co_await call.reply(session_json(issued.session, issued.token));
}

Task<> revoke_session(Call& call) {
    co_await call.reply(
        session_json(co_await call.control().sessions().revoke(call.caller(), call.sandbox(), session_in_path(call))));
}

}  // namespace

void add_session_routes(Routes& routes) {
    using namespace trait;
    constexpr Surface api = Surface::management;
    constexpr Surface data = Surface::data_plane;
    const std::string sandbox = "/sandboxes/{sandbox_id}";
    const std::string one = "/sessions/{session_id}";
    routes.insert(
        routes.end(),
        {
            {api, "POST", sandbox + "/terminal-sessions", "createTerminalSession",
             "Make a session for a command on a terminal", idempotent | runs_command, "?TerminalRequest", 201,
             "Session", create_terminal},
            {api, "POST", sandbox + "/file-watch-sessions", "createFileWatchSession",
             "Make a session that reports changes to files", idempotent, "WatchRequest", 201, "Session", create_watch},
            {api, "POST", sandbox + "/port-sessions", "createPortSession", "Make a session for a port", idempotent,
             "PortRequest", 201, "Session", create_port},
            {api, "POST", sandbox + "/protocol-sessions", "createProtocolSession",
             "Make a session for a browser's CDP port", idempotent, "PortRequest", 201, "Session", create_protocol},
            {data, "GET", one + "/events", "streamSessionEvents", "Attach to a session, with its token",
             stable | streams, "", 200, "text/event-stream", session_events},
            {data,
             "GET",
             one + "/attach",
             "attachSession",
             "Attach to a session over a WebSocket",
             0,
             "",
             101,
             "",
             attach_session,
             {"after", "half_close", "take_over"}},
            {data, "*", one + "/proxy", "proxySession", "Pass any method, sub-path or WebSocket to a session's port",
             lenient, "", 200, "*/*", proxy_session},
            {api,
             "GET",
             sandbox + "/sessions",
             "listSessions",
             "List a sandbox's sessions",
             paged,
             "",
             200,
             "Session page",
             list_sessions,
             {"kind"}},
            {api, "GET", sandbox + one, "getSession", "Get a session", 0, "", 200, "Session", get_session},
            {api, "POST", sandbox + one + ":renew", "renewSession", "Replace a session's token, to attach again", 0, "",
             200, "Session", renew_session},
            {api, "DELETE", sandbox + one, "revokeSession", "Revoke a session's token and end its streams", 0, "", 200,
             "Session", revoke_session},
        });
}

}  // namespace berth::api
