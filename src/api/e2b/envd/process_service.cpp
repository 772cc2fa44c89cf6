// E2B's process.Process.
#include <csignal>
#include <cstring>

#include "api/e2b/envd/envd.hpp"
#include "api/native/format/requests.hpp"
#include "base/crypto/crypto.hpp"

namespace berth::api::e2b {
namespace {

namespace output = control::output;

constexpr const char* process_keepalive = R"({"event":{"keepalive":{}}})";
constexpr std::string_view path_restorer = "PATH=$BERTH_PATH:$PATH; ";
constexpr std::size_t max_argument = 128 * kib;
constexpr std::size_t max_listed_bytes = 16 * mib;
constexpr std::size_t input_piece = 256 * kib;

std::string selector_in(const Field& process) {
    if (process["tag"]) return "tag:" + process["tag"].text(256);
    return "pid:" + std::to_string(process["pid"].optional_integer(0, 0xffff'ffff).value_or(0));
}

Task<ProcessInfo> select_process(Call& call, const Guest& guest) {
    return call.control().commands().get_process(guest.caller, guest.sandbox.id, selector_in(call.body()["process"]));
}

Task<ProcessId> select_running(Call& call, const Guest& guest) {
    const ProcessInfo process = co_await select_process(call, guest);
    if (process.exit) throw Error(Code::not_found, "process " + std::to_string(process.pid) + " has ended");
    co_return ProcessId::parse(process.id);
}

TerminalSize size_in(const Field& pty) { return pty["size"] ? read_terminal_size(pty["size"]) : TerminalSize(); }

Command command_in(const Call& call, const Guest& guest) {
    const Field body = call.body();
    const Field process = body["process"];
    Command command{.argv = {process["cmd"].text(4096)},
                    .cwd = process["cwd"].optional_text(4096),
                    .user = guest.user,
                    .open_stdin = body["stdin"].boolean_or(true),
                    .tag = body["tag"].optional_text(256),
                    .as_container = false};
    std::size_t total = 0;
    for (const Field& argument : process["args"].items(16384))
        total += command.argv.emplace_back(argument.text(max_argument)).size();
    if (std::exchange(total, 0) > max_argv_bytes) throw process.invalid("has more than 2 MiB of arguments");
    for (const auto& [name, value] : process["envs"].members(1024)) {
        if (name.empty() || name.find_first_of(std::string_view("=\0", 2)) != std::string::npos)
            throw value.invalid("is not a variable's name");
        total += name.size() + (command.env[name] = value.text(max_argument)).size();
    }
    if (total > 2 * max_argument) throw process.invalid("has more than 256 KiB of variables");
    if (command.cwd == "") command.cwd.reset();
    if (body["pty"]) command.pty = size_in(body["pty"]);
    command.note = encode(command.env);
    for (auto& [name, value] : e2b_variables(call.control(), guest.sandbox)) {
        if (!guest.sandbox.spec.env.contains(name)) command.env.emplace(name, std::move(value));
    }

    // A profile sets PATH afresh, which would undo that of the template, the sandbox or the request.
    const std::vector<std::string> login{"/bin/bash", "-l", "-c"};
    if (command.argv.size() != 4 || !std::equal(login.begin(), login.end(), command.argv.begin())) return command;
    for (const Environment* variables :
         {&std::as_const(command.env), &guest.sandbox.spec.env, &guest.sandbox.config.env}) {
        if (!variables->contains("PATH")) continue;
        command.env["BERTH_PATH"] = variables->at("PATH");
        command.argv[3].insert(0, path_restorer);
        break;
    }
    return command;
}

std::string end_event(const Exit& exit) {
    const int code = exit.signal ? -1 : exit.code;
    const char* name = exit.signal ? ::sigdescr_np(*exit.signal) : nullptr;
    const std::string status =
        exit.signal ? "signal: " + to_lower(name != nullptr ? name : "unknown") : "exit status " + std::to_string(code);
    json::object end{{"exitCode", code}, {"exited", !exit.signal}, {"status", status}};
    if (code != 0) end["error"] = status;
    return to_text(json::object{{"event", json::object{{"end", std::move(end)}}}});
}

std::string data_event(const output::Chunk& chunk, bool on_terminal) {
    std::string text = R"({"event":{"data":{")";
    text.append(on_terminal ? "pty" : chunk.descriptor == 1 ? "stdout" : "stderr").append(R"(":")");
    append_base64(text, chunk.bytes());
    return text + R"("}}})";
}

/// The guest ends a process at the deadline of the call that started it.
Task<> pass_process(Call& call, RpcStream& stream, control::ProcessReader& reader, bool on_terminal, bool is_starter) {
    for (bool cut = false;;) {
        const output::Event event = co_await reader.next(stream.next_look());
        if (const auto* chunk = std::get_if<output::Chunk>(&event)) {
            co_await stream.send(data_event(*chunk, on_terminal));
        } else if (const auto* started = std::get_if<output::Started>(&event)) {
            co_await stream.send(R"({"event":{"start":{"pid":)" + std::to_string(std::max(started->pid, 0)) + "}}}");
        } else if (const auto* exit = std::get_if<Exit>(&event)) {
            if (is_starter && exit->status == ExitStatus::timed_out) throw deadline_exceeded();
            co_return co_await stream.send(end_event(*exit));
        } else if (std::holds_alternative<channel::Gap>(event)) {
            throw Error(Code::conflict, "this reader fell behind another, and some output is no longer kept");
        } else {
            cut = std::holds_alternative<output::Interrupted>(event) ||
                  (cut && std::holds_alternative<output::Quiet>(event));
            if (cut) co_await require_running(call.control(), compact_id(reader.sandbox().id));
            if (!co_await stream.keep_alive(process_keepalive)) co_return;
        }
    }
}

Task<> start_process(Call& call, const Guest& guest, RpcStream& stream) {
    Command command = command_in(call, guest);
    command.timeout = stream.timeout;
    const bool on_terminal = command.pty.has_value();
    // The route's path names neither the sandbox nor the user.
    store::Idempotency key = call.idempotency();
    if (!key.scope_hash.empty())
        key = {sha256_hex(key.scope_hash + guest.sandbox.id.str()),
               sha256_hex(key.fingerprint + guest.user.value_or(""))};
    const auto reader =
        co_await call.control().commands().run(guest.caller, guest.sandbox.id, std::move(command), std::move(key));
    co_await pass_process(call, stream, *reader, on_terminal, true);
}

Task<> connect_process(Call& call, const Guest& guest, RpcStream& stream) {
    const ProcessInfo process = co_await select_process(call, guest);
    const auto reader = co_await call.control().commands().follow(
        guest.caller, guest.sandbox.id, ProcessId::parse(process.id), std::max<std::int64_t>(process.chunks, 0));
    co_await pass_process(call, stream, *reader, process.on_terminal, false);
}

json::object listed_process(ProcessInfo process) {
    process.argv.resize(std::max<std::size_t>(process.argv.size(), 1));
    if (std::string& script = process.argv.back(); script.starts_with(path_restorer))
        script.erase(0, path_restorer.size());
    const auto variables =
        channel::from_guest<Environment>(channel::parse_from_guest(process.note.empty() ? "{}" : process.note));
    json::object config{{"cmd", process.argv[0]},
                        {"args", to_json(std::vector(process.argv.begin() + 1, process.argv.end()))},
                        {"envs", to_json(variables)},
                        {"cwd", process.cwd}};
    json::object listed{{"config", std::move(config)}, {"pid", std::max(process.pid, 0)}};
    if (process.tag) listed["tag"] = *process.tag;
    return listed;
}

Task<json::object> list_processes(Call& call, const Guest& guest) {
    json::array all;
    channel::ListProcesses request;
    std::size_t bytes = 0;
    for (bool more = true; more;) {
        const channel::ProcessPage page =
            co_await call.control().commands().list_processes(guest.caller, guest.sandbox.id, request);
        more = page.more && !page.processes.empty();
        for (const ProcessInfo& process : page.processes) {
            // A parsed value takes far more than its text.
            bytes += encode(process).size() + (64 * (process.argv.size() + std::ranges::count(process.note, ',')));
            if (bytes > max_listed_bytes || all.size() >= 1024)
                throw Error(Code::too_large, "the list of processes is too long");
            request.after = process.id;
            all.push_back(listed_process(process));
        }
    }
    co_return json::object{{"processes", std::move(all)}};
}

Task<json::object> resize_process(Call& call, const Guest& guest) {
    const ProcessId process = co_await select_running(call, guest);
    if (const Field pty = call.body()["pty"])
        co_await call.control().commands().resize(guest.caller, guest.sandbox.id, process, size_in(pty));
    co_return json::object();
}

Task<json::object> signal_process(Call& call, const Guest& guest) {
    const Field given = call.body()["signal"];
    const std::string name = given && given.raw().is_int64() ? to_text(given.raw()) : given.text(32);
    const bool kills = name == "SIGNAL_SIGKILL" || name == "9";
    if (!kills && name != "SIGNAL_SIGTERM" && name != "15")
        throw given.invalid("must be SIGNAL_SIGTERM or SIGNAL_SIGKILL");
    const ProcessId process = co_await select_running(call, guest);
    co_await call.control().commands().signal(guest.caller, guest.sandbox.id, process, kills ? SIGKILL : SIGTERM);
    co_return json::object();
}

Task<> write_to_process(Call& call, const Guest& guest, std::string process, std::string bytes, bool close = false) {
    std::size_t at = 0;
    do {
        channel::WriteInput input{.process = process, .data = {bytes.substr(at, input_piece)}, .close = close};
        co_await call.control().commands().write_input(guest.caller, guest.sandbox.id, std::move(input),
                                                       [&] { return !call.client_gone(); });
    } while ((at += input_piece) < bytes.size());
}

std::string input_in(const Field& input) {
    const Field data = input["pty"] ? input["pty"] : input["stdin"];
    return data ? read_bytes(data, 12 * mib).value : "";
}

Task<json::object> send_input(Call& call, const Guest& guest) {
    std::string bytes = input_in(call.body()["input"]);
    const ProcessId process = co_await select_running(call, guest);
    co_await write_to_process(call, guest, process.str(), std::move(bytes));
    co_return json::object();
}

Task<json::object> close_stdin(Call& call, const Guest& guest) {
    const ProcessId process = co_await select_running(call, guest);
    co_await write_to_process(call, guest, process.str(), "", true);
    co_return json::object();
}

Task<> stream_input(Call& call, const Guest& guest, RpcStream& stream) {
    RpcInput messages(call);
    std::optional<std::string> process;
    while (co_await messages.next(stream.timeout.value_or(24h))) {
        co_await stream.confirm_key();
        const Field message = call.body();
        if (message["start"]) {
            const std::string selector = selector_in(message["start"]["process"]);
            process = (co_await call.control().commands().get_process(guest.caller, guest.sandbox.id, selector)).id;
        } else if (message["data"]) {
            if (!process) throw Error(Code::invalid_request, "the first message must be `start`");
            co_await write_to_process(call, guest, *process, input_in(message["data"]["input"]));
        }
    }
    co_await stream.send("{}");
}

}  // namespace

void add_process_service(Routes& routes) {
    const std::string service = "process.Process/";
    routes.insert(routes.end(),
                  {streaming(service + "Start", start_process), streaming(service + "Connect", connect_process),
                   streaming(service + "StreamInput", stream_input, true), unary(service + "List", list_processes),
                   unary(service + "Update", resize_process), unary(service + "SendSignal", signal_process),
                   unary(service + "SendInput", send_input), unary(service + "CloseStdin", close_stdin)});
}

}  // namespace berth::api::e2b
