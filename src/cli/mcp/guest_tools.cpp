#include "cli/mcp/guest_tools.hpp"

#include <thread>

#include "cli/terminal/output.hpp"

namespace berth::cli {
namespace {

constexpr std::size_t kept_end = 16 * kib;
constexpr std::int64_t max_read = mib;
constexpr std::int64_t usual_read = 64 * kib;

/// The start and the end of a stream.
class Excerpt {
public:
    void add(std::string_view bytes) {
        text_ += bytes;
        if (text_.size() <= 2 * kept_end) return;
        omitted_ += text_.size() - (2 * kept_end);
        text_.erase(kept_end, text_.size() - (2 * kept_end));
    }

    std::string text() const {
        std::string whole = text_;
        if (omitted_ != 0) whole.insert(kept_end, "\n[" + std::to_string(omitted_) + " bytes left out]\n");
        std::vector<std::string> lines = split(whole, '\n');
        for (std::string& line : lines) {
            if (!is_utf8(line)) line = printable(line, 4 * line.size());
        }
        return join(lines, "\n");
    }

private:
    std::string text_;
    std::size_t omitted_ = 0;
};

json::value user_of(const api::Field& arguments) { return to_json(arguments["user"].optional_text(256)); }

}  // namespace

json::object follow_command(ApiClient& client, const std::string& sandbox, json::object command, std::int64_t seconds,
                            const TakeOutput& take_output, const std::stop_token& stop) {
    command["timeout"] = std::to_string(seconds) + "s";
    const json::value session = client.call("POST", sandbox + "/commands", std::move(command));
    const auto end_it = [&] {
        ApiClient other(client.endpoint());
        for (const auto& [method, path] : {std::pair("POST", "/processes/" + cell(session.at("process_id")) + ":kill"),
                                           {"DELETE", "/sessions/" + cell(session.at("id"))}}) {
            try {
                other.call(method, sandbox + path, nullptr, {}, 10s);
            } catch (const Error&) {
                continue;
            }
        }
    };
    // Not on the thread that asks for the stop, which reads the client's messages.
    std::jthread ending;
    const std::stop_callback on_stop(stop, [&] { ending = std::jthread(end_it); });
    // Root in the guest can keep the timeout from working there.
    const Deadline deadline = after(std::chrono::seconds(seconds) + 1min);
    json::object result;
    const auto take = [&](const http::Event& event) {
        const json::value body = parse_json(event.data);
        if (event.name == "error") throw error_from(body);
        if (event.name == "stdout" || event.name == "stderr")
            take_output(event.name, from_base64(cell(body.at("data_base64"))).value_or(""));
        if (event.name == "process_exited")
            result = {{"exit_code", body.at("exit_code")}, {"status", body.at("status")}};
    };
    const json::value& attach = session.at("attach");
    client.stream(cell(attach.at("events_url")), {{"Authorization", "Bearer " + cell(attach.at("token"))}}, take,
                  deadline);
    if (result.empty()) throw Error(Code::service_unavailable, "the connection ended before the command did");
    return result;
}

json::object run_shell_command(ApiClient& client, const std::string& sandbox, const api::Field& arguments,
                               const std::stop_token& stop) {
    const std::int64_t seconds = arguments["timeout_seconds"].optional_integer(1, 3600).value_or(120);
    json::object command{{"command", json::array{"/bin/sh", "-c", arguments["command"].text(128 * kib)}},
                         {"cwd", to_json(arguments["cwd"].optional_text(4 * kib))},
                         {"user", user_of(arguments)}};
    std::map<std::string, Excerpt> output;
    const auto take = [&](const std::string& stream, std::string_view bytes) { output[stream].add(bytes); };
    json::object result = follow_command(client, sandbox, std::move(command), seconds, take, stop);
    for (const char* name : {"stdout", "stderr"}) result[name] = output[name].text();
    return result;
}

json::object read_guest_file(ApiClient& client, const std::string& sandbox, const api::Field& arguments) {
    const std::int64_t offset = arguments["offset"].optional_integer(0, 1LL << 60).value_or(0);
    const std::int64_t length = arguments["length"].optional_integer(4, max_read).value_or(usual_read);
    std::string bytes = client.read(sandbox + "/files:read", json::object{{"path", arguments["path"].text(4 * kib)},
                                                                          {"user", user_of(arguments)},
                                                                          {"offset", offset},
                                                                          {"length", length + 1}});
    const bool more = std::ssize(bytes) > length;
    if (more) bytes.resize(length);
    // A character may have been cut in two.
    for (std::size_t cut = 1; more && cut < 4 && !is_utf8(bytes); ++cut) {
        if (is_utf8(std::string_view(bytes).substr(0, bytes.size() - cut))) bytes.resize(bytes.size() - cut);
    }
    const bool is_text = is_utf8(bytes) && !bytes.contains('\0');
    json::object result{{"content", is_text ? bytes : to_base64(bytes)}, {"encoding", is_text ? "utf-8" : "base64"}};
    if (more) result["next_offset"] = offset + std::ssize(bytes);
    return result;
}

json::object write_guest_file(ApiClient& client, const std::string& sandbox, const api::Field& arguments) {
    const std::string content = arguments["content"].text(16 * mib);
    const bool encoded = arguments["encoding"] && arguments["encoding"].one_of({"utf-8", "base64"}) == "base64";
    if (encoded && !from_base64(content)) throw arguments["content"].invalid("is not base64");
    return client
        .call("POST", sandbox + "/files:write",
              json::object{{"path", arguments["path"].text(4 * kib)},
                           {"user", user_of(arguments)},
                           {"parents", true},
                           {"data_base64", encoded ? content : to_base64(content)}})
        .as_object();
}

}  // namespace berth::cli
