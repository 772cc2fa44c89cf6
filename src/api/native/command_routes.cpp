// Commands, sessions and processes.
#include <csignal>

#include "api/native/process_output.hpp"
#include "api/native/requests.hpp"
#include "api/native/views.hpp"

namespace berth::api {
namespace {

using Reader = std::unique_ptr<control::ProcessReader>;

ProcessId id_in_path(const Call& call, const char* name) { return ProcessId::parse(call.parameter(name)); }

Task<> attach_and_stream(Call& call, Session session) {
    Reader reader;
    std::optional<Error> failure;
    try {
        reader = co_await call.control().commands().attach(std::move(session), 0);
    } catch (const Error& error) {
        failure = error;
    }
    co_await (failure ? stream_failure(call, *failure) : stream_output(call, *reader));
}

Task<> create_command(Call& call) {
    control::IssuedSession issued = co_await call.control().commands().create_session(
        call.caller(), call.sandbox(), read_command(call.body()), call.idempotency());
    json::object reply = session_json(issued.session, issued.token);
    if (!call.accepts_events()) co_return co_await call.reply(std::move(reply));
    co_await call.begin_events();
    co_await call.send_event(
        {"command", std::nullopt, to_text(json::object{{"type", "command"}, {"command", std::move(reply)}})});
    co_await attach_and_stream(call, std::move(issued.session));
}

Task<> exec(Call& call) {
    const Reader reader = co_await call.control().commands().run(call.caller(), call.sandbox(),
                                                                 read_command(call.body()), call.idempotency());
    co_await collect_output(call, *reader);
}

std::string session_token(const Call& call) {
    for (const char* name : {"token", "access_token", "data_plane_token"}) {
        if (call.query().contains(name))
            throw Error(Code::invalid_request, "a token in the URL would end up in logs: send it as a Bearer token");
    }
    if (std::optional<std::string> token = call.bearer()) return std::move(*token);
    for (const std::string& entry : split(call.header("sec-websocket-protocol").value_or(""), ',')) {
        if (trim(entry).starts_with("dpt_")) return std::string(trim(entry));
    }
    throw Error(Code::unauthorized, "send the session's token as `Authorization: Bearer TOKEN`");
}

Task<> session_events(Call& call) {
    control::Commands& commands = call.control().commands();
    const ProcessId id = id_in_path(call, "session_id");
    Session session = co_await commands.authorize(id, session_token(call));
    const Reader reader = co_await commands.attach(std::move(session), call.last_event_id());
    co_await call.begin_events();
    co_await stream_output(call, *reader);
}

Task<> process_events(Call& call) {
    control::Commands& commands = call.control().commands();
    const ProcessId id = id_in_path(call, "process_id");
    const std::int64_t after = call.last_event_id();
    // So that an unknown process is a 404, not a stream with an error.
    co_await commands.get_process(call.caller(), call.sandbox(), id);
    const Reader reader = co_await commands.follow(call.caller(), call.sandbox(), id, after);
    co_await call.begin_events();
    co_await stream_output(call, *reader);
}

Task<> list_sessions(Call& call) {
    store::Page<Session> page =
        co_await call.control().commands().list_sessions(call.caller(), call.sandbox(), call.page());
    if (call.query("kind").value_or("process") != "process") page = {};
    co_await call.reply_page(std::move(page), [](const Session& session) { return session_json(session); });
}

Task<> get_session(Call& call) {
    co_await call.reply(session_json(
        co_await call.control().commands().get_session(call.caller(), call.sandbox(), id_in_path(call, "session_id"))));
}

Task<> revoke_session(Call& call) {
    co_await call.reply(session_json(co_await call.control().commands().revoke_session(
        call.caller(), call.sandbox(), id_in_path(call, "session_id"))));
}

Task<> list_processes(Call& call) {
    const std::string after = call.page_position().value_or("");
    if (!after.empty()) ProcessId::parse(after);
    const channel::ProcessPage page =
        co_await call.control().commands().list_processes(call.caller(), call.sandbox(), {after, call.page_limit()});
    json::array processes;
    for (const ProcessInfo& process : page.processes) processes.push_back(process_json(process));
    const bool more = page.more && !page.processes.empty();
    co_await call.reply_page(std::move(processes), more ? std::optional(page.processes.back().id) : std::nullopt);
}

Task<> get_process(Call& call) {
    co_await call.reply(process_json(
        co_await call.control().commands().get_process(call.caller(), call.sandbox(), id_in_path(call, "process_id"))));
}

Task<> send_signal(Call& call, std::int64_t number) {
    co_await call.control().commands().signal(call.caller(), call.sandbox(), id_in_path(call, "process_id"),
                                              static_cast<int>(number));
    co_await call.reply(json::object{{"ok", true}});
}

Task<> signal_process(Call& call) { co_await send_signal(call, call.body()["signal"].integer(1, 64)); }

Task<> kill_process(Call& call) { co_await send_signal(call, SIGKILL); }

}  // namespace

void add_command_routes(Routes& routes) {
    using namespace trait;
    constexpr Surface api = Surface::management;
    const std::string sandbox = "/sandboxes/{sandbox_id}";
    const std::string session = sandbox + "/sessions/{session_id}";
    const std::string process = sandbox + "/processes/{process_id}";
    routes.insert(
        routes.end(),
        {
            {api, "POST", sandbox + "/exec", "execCommand", "Run a command, and return its output and exit code",
             idempotent, "Command", 200, "ExecResult", exec},
            {api, "POST", sandbox + "/commands", "createCommand",
             "Make a session for a command, which starts at the first attachment", stable | idempotent | streams,
             "Command", 201, "Session", create_command},
            {api, "POST", sandbox + "/process-sessions", "createProcessSession", "The same as createCommand",
             idempotent | streams, "Command", 201, "Session", create_command},
            {Surface::data_plane, "GET", "/sessions/{session_id}/events", "streamSessionEvents",
             "Attach to a session, with its token", stable | streams, "", 200, "text/event-stream", session_events},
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
            {api, "GET", session, "getSession", "Get a session", 0, "", 200, "Session", get_session},
            {api, "DELETE", session, "revokeSession", "Revoke a session's token and end its streams", 0, "", 200,
             "Session", revoke_session},
            {api, "GET", sandbox + "/processes", "listProcesses", "List the commands that are running", stable | paged,
             "", 200, "Process page", list_processes},
            {api, "GET", process, "getProcess", "Get a command that runs, or ended lately", stable, "", 200, "Process",
             get_process},
            {api, "GET", process + "/events", "streamProcessEvents", "Follow a command's output, with an API key",
             streams, "", 200, "text/event-stream", process_events},
            {api, "POST", process + ":signal", "signalProcess", "Signal a command's process group", stable, "Signal",
             200, "Ok", signal_process},
            {api, "POST", process + ":kill", "killProcess", "Kill a command and all that it started", stable, "", 200,
             "Ok", kill_process},
        });
}

}  // namespace berth::api
