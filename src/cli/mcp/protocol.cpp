#include "cli/mcp/protocol.hpp"

#include <poll.h>

#include <atomic>
#include <thread>

#include "base/process/subprocess.hpp"
#include "base/version.hpp"
#include "cli/mcp/desktop_tools.hpp"
#include "cli/mcp/desktop_tools.inc"
#include "cli/mcp/tools.inc"
#include "cli/terminal/output.hpp"
#include "model/spelling.hpp"

namespace berth::cli {
namespace {

constexpr std::size_t max_message = 32 * mib;
constexpr std::size_t max_calls = 32;

/// Newest first. A client of a later one falls back when `server/discover` is unknown.
constexpr std::array revisions{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};

namespace rpc {
constexpr int parse_error = -32700;
constexpr int invalid_request = -32600;
constexpr int unknown_method = -32601;
constexpr int invalid_params = -32602;
}  // namespace rpc

json::object tool_result(const std::string& text, bool failed) {
    return {{"content", json::array(1, json::object{{"type", "text"}, {"text", text}})}, {"isError", failed}};
}

json::object success(json::object outcome) {
    json::value png;
    if (auto* const found = outcome.find(png_member); found != outcome.end()) {
        png = std::move(found->value());
        outcome.erase(found);
    }
    json::object result = tool_result(to_text(outcome), false);
    // Some clients show a model only the structured content, if there is any.
    if (png.is_null()) {
        result["structuredContent"] = std::move(outcome);
    } else {
        result["content"].as_array().push_back(
            json::object{{"type", "image"}, {"mimeType", "image/png"}, {"data", std::move(png)}});
    }
    return result;
}

json::value tools_of(const Workbench& workbench) {
    json::value tools = parse_json(tools_json);
    const json::value more = workbench.has_desktop() ? parse_json(desktop_tools_json) : json::array();
    for (const json::value& tool : more.as_array()) tools.as_array().push_back(tool);
    return tools;
}

class McpServer {
public:
    explicit McpServer(Workbench& workbench) : workbench_(workbench) {}

    void receive(std::string_view line) {
        json::value id;
        int code = rpc::parse_error;
        try {
            const json::value parsed = parse_untrusted_json(line);
            const api::Field message(&parsed, "");
            code = rpc::invalid_request;
            if (message["id"]) id = message["id"].raw();
            const std::string method = message["method"].text(256);
            code = rpc::invalid_params;
            if (!id.is_null()) {
                answer(id, method, message["params"]);
            } else if (method == "notifications/cancelled" && message["params"]["requestId"]) {
                cancel(message["params"]["requestId"].raw());
            }
        } catch (const Error& error) {
            if (!id.is_null() || code != rpc::invalid_params) refuse(id, code, error.what());
        }
    }

    void refuse(const json::value& id, int code, std::string_view why) {
        send(id, "error", {{"code", code}, {"message", printable(why, 4000)}});
    }

    void cancel_all() {
        for (ToolCall& call : calls_) call.thread.request_stop();
    }

private:
    struct ToolCall {
        json::value id;
        std::atomic<bool> ended = false;
        std::jthread thread;
    };

    void send(const json::value& id, const char* part, json::object body) {
        const std::string line = to_text(json::object{{"jsonrpc", "2.0"}, {"id", id}, {part, std::move(body)}});
        const std::scoped_lock lock(output_);
        try {
            print_line(line);
        } catch (const Error&) {
            // The client has gone, and the input is about to end.
            return;
        }
    }

    void answer(const json::value& id, const std::string& method, const api::Field& params) {
        if (method == "initialize") {
            const auto* const wanted = std::ranges::find(revisions, params["protocolVersion"].text(256));
            send(id, "result",
                 {{"protocolVersion", wanted != revisions.end() ? *wanted : revisions[0]},
                  {"capabilities", json::object{{"tools", json::object()}}},
                  {"serverInfo", json::object{{"name", "berth"}, {"version", version}}},
                  {"instructions", workbench_.describe()}});
        } else if (method == "ping") {
            send(id, "result", {});
        } else if (method == "tools/list") {
            send(id, "result", {{"tools", tools_}});
        } else if (method == "tools/call") {
            start_call(id, params);
        } else {
            refuse(id, rpc::unknown_method, "there is no method " + quote(method));
        }
    }

    void start_call(const json::value& id, const api::Field& params) {
        const json::string name(params["name"].text(256));
        const json::array& tools = tools_.as_array();
        const auto* const tool =
            std::ranges::find_if(tools, [&](const json::value& one) { return one.at("name") == name; });
        if (tool == tools.end()) throw Error(Code::invalid_request, "there is no tool " + quote(name));
        calls_.remove_if([](const ToolCall& call) { return call.ended.load(); });
        if (calls_.size() >= max_calls) {
            send(id, "result", tool_result("too many calls are under way: wait for one to end", true));
            return;
        }
        ToolCall& call = calls_.emplace_back(id);
        call.thread = std::jthread(
            [this, &call, tool,
             arguments = params["arguments"] ? params["arguments"].raw() : json::value()](const std::stop_token& stop) {
                json::object result = perform(*tool, {&arguments, ""}, stop);
                if (!stop.stop_requested()) send(call.id, "result", std::move(result));
                call.ended = true;
            });
    }

    /// A failure is a result, so that the model sees it and can do better.
    json::object perform(const json::value& tool, const api::Field& arguments, const std::stop_token& stop) {
        try {
            std::vector<std::string> known;
            for (const auto& member : tool.at("inputSchema").at("properties").as_object())
                known.emplace_back(member.key());
            for (const auto& [name, value] : arguments.members(100)) {
                if (std::ranges::count(known, name) == 0)
                    throw Error(Code::invalid_request,
                                "this tool has no argument " + quote(name) + ": " + suggest(name, known));
            }
            return success(workbench_.call(cell(tool.at("name")), arguments, stop));
        } catch (const std::exception& error) {
            return tool_result(printable(error.what(), 4000), true);
        }
    }

    void cancel(const json::value& id) {
        for (ToolCall& call : calls_) {
            if (call.id == id) call.thread.request_stop();
        }
    }

    Workbench& workbench_;
    const json::value tools_ = tools_of(workbench_);
    std::mutex output_;
    std::list<ToolCall> calls_;
};

}  // namespace

void serve_mcp(Workbench& workbench) {
    const Fd signals = take_stop_signals();
    McpServer server(workbench);
    std::string line;
    bool too_long = false;
    for (std::string buffer(64 * kib, '\0');;) {
        std::array waits{pollfd{STDIN_FILENO, POLLIN, 0}, pollfd{signals.get(), POLLIN, 0}};
        if (::poll(waits.data(), waits.size(), -1) < 0) continue;
        const ssize_t count = waits[1].revents != 0 ? 0 : ::read(STDIN_FILENO, buffer.data(), buffer.size());
        if (count < 0 && errno == EAGAIN) continue;
        if (count <= 0) break;
        for (const char c : std::string_view(buffer.data(), count)) {
            too_long = too_long || line.size() > max_message;
            if (c != '\n' && !too_long) line += c;
            if (c != '\n') continue;
            if (std::exchange(too_long, false)) {
                server.refuse(nullptr, rpc::parse_error, "a message may have 32 MiB");
            } else if (!trim(line).empty()) {
                server.receive(line);
            }
            line.clear();
        }
    }
    server.cancel_all();
}

}  // namespace berth::cli
