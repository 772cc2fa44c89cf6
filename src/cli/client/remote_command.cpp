#include "cli/client/remote_command.hpp"

#include <sys/signalfd.h>

#include <csignal>

#include "cli/terminal/output.hpp"

namespace berth::cli {
namespace {

constexpr auto command_reconnect_time = 60s;
constexpr std::size_t max_collected = 16 * mib;

}  // namespace

/// What lasts from one attachment to the next. One piece of input is under way at a time, and is sent again with its
/// offset after a cut, so that the command gets each byte once.
class RemoteCommand::Conversation {
public:
    Conversation(RemoteCommand& command, Fd size_changes) : command_(command), size_changes_(std::move(size_changes)) {
        if (size_changes_) terminal_.emplace();
    }

    Task<> run(Executor executor) {
        ApiClient& client = command_.client_;
        if (!std::exchange(first_, false))
            command_.session_ = client.call(
                "POST", command_.sandbox_path_ + "/sessions/" + cell(command_.session_.at("id")) + ":renew");
        // The server may not have noticed that the last connection is lost.
        const char* takeover = command_.started_ ? "&take_over=true" : "";
        const auto socket =
            co_await client.attach(command_.session_, "after=" + std::to_string(command_.last_id_) + takeover);
        AsyncFd input(executor, Fd(::dup(input_.get())));
        AsyncFd resizes(executor, Fd(::dup((size_changes_ ? size_changes_ : input_).get())));
        if (!size_changes_) resizes.close();
        over_ = false;
        co_await both(listen(*socket, input, resizes), both(send_input(*socket, input), send_sizes(*socket, resizes)));
    }

private:
    Task<> listen(http::WebSocket& socket, AsyncFd& input, AsyncFd& resizes) {
        const ScopeExit end([&] {
            over_ = true;
            input.close();
            resizes.close();
            changed_.notify_all();
        });
        while (const std::optional<http::WebSocket::Message> message = co_await socket.read(never)) {
            json::object event = parse_json(message->data).as_object();
            const bool refused = event["type"] == "error" && event.contains("seq");
            if (refused && event["code"] != "stdin_closed" && !terminal_) throw error_from(event);
            if (refused || event["type"] == "input_accepted" || event["type"] == "control_accepted") {
                offset_ += std::ssize(std::exchange(unconfirmed_, {}));
                input_over_ = input_over_ || event["code"] == "stdin_closed" || event["type"] == "control_accepted";
                changed_.notify_all();
            } else if (event["type"] != "error" || event["code"] == "backend_stream_error" || !command_.started_) {
                const auto id = from_json<std::optional<std::int64_t>>(event["seq"]);
                command_.handle(std::move(event), id);
            }
            if (!command_.exit_.is_null()) co_return;
        }
    }

    Task<> send_input(http::WebSocket& socket, AsyncFd& input) {
        // Keys that may have been lost are better not typed late.
        if (terminal_) unconfirmed_.clear();
        while (!over_ && !input_over_) {
            if (unconfirmed_.empty()) {
                std::string bytes(256 * kib, '\0');
                bytes.resize(co_await input.read(bytes, never));
                if (bytes.empty())
                    co_return co_await socket.send(over_ ? R"({"type":"close"})" : R"({"type":"close_stdin","seq":0})");
                command_.detached_ = terminal_ && terminal_->take_escape(bytes);
                if (command_.detached_) co_return co_await socket.send(R"({"type":"close"})");
                if (bytes.empty()) continue;
                unconfirmed_ = std::move(bytes);
            }
            json::object frame{{"type", "input"}, {"seq", offset_}, {"data_base64", to_base64(unconfirmed_)}};
            if (!terminal_) frame["offset"] = offset_;
            co_await socket.send(to_text(frame));
            co_await changed_.wait_until([this] { return over_ || unconfirmed_.empty(); }, never);
        }
    }

    static Task<> send_sizes(http::WebSocket& socket, AsyncFd& resizes) {
        std::array<char, sizeof(signalfd_siginfo)> signal{};
        while (resizes.get() >= 0) {
            const TerminalSize size = terminal_size();
            co_await socket.send(to_text(json::object{{"type", "resize"}, {"cols", size.cols}, {"rows", size.rows}}));
            co_await resizes.read(signal, never);
        }
    }

    RemoteCommand& command_;
    Fd size_changes_;
    std::optional<RawTerminal> terminal_;
    Fd input_ = input_as_socket();
    std::string unconfirmed_;
    std::int64_t offset_ = 0;
    bool first_ = true;
    bool over_ = false;
    bool input_over_ = false;
    Signal changed_;
};

std::string RemoteCommand::process_path() const {
    return sandbox_path_ + "/processes/" + cell(session_.at("process_id"));
}

void RemoteCommand::expect_replay() {
    try {
        json::object process = client_.call("GET", process_path()).as_object();
        replayed_until_ = from_json<std::optional<std::int64_t>>(process["last_seq"]).value_or(0);
    } catch (const Error& error) {
        // It has not been started, so it has no output.
        if (error.code() != Code::not_found) throw;
    }
}

int RemoteCommand::follow() {
    return finish([this] {
        const json::value& attach = session_.at("attach");
        http::Headers headers{{"Last-Event-ID", std::to_string(last_id_)}};
        // The session's token starts the command. It expires soon, so from then on the API key serves.
        if (!started_) headers.emplace_back("Authorization", "Bearer " + cell(attach.at("token")));
        client_.stream(started_ ? process_path() + "/events" : cell(attach.at("events_url")), headers,
                       [this](const http::Event& event) { handle(parse_json(event.data), event.id); });
    });
}

int RemoteCommand::converse(Fd size_changes) {
    Conversation conversation(*this, std::move(size_changes));
    return finish([&] { run_event_loop([&](Executor executor) { return conversation.run(std::move(executor)); }); });
}

int RemoteCommand::finish(const std::function<void()>& attempt_once) {
    for (bool again = false; exit_.is_null() && !detached_; again = true) {
        if (again) std::this_thread::sleep_for(200ms);
        try {
            attempt_once();
        } catch (const Error& error) {
            const Reason reason = error.reason();
            // As a local command would end, by SIGPIPE, if its reader went away.
            if (reason == Reason::output_closed)
                client_.call("POST", process_path() + ":signal", json::object{{"signal", SIGPIPE}});
            const bool at_rest =
                started_ && (error.detail("state").starts_with("paus") || error.detail("state").starts_with("suspend"));
            const bool passing = error.code() == Code::service_unavailable ||
                                 (started_ && (reason == Reason::session_already_attached ||
                                               reason == Reason::channel_lost || reason == Reason::backend_restart));
            if (!at_rest && !passing) throw;
            if (at_rest || !give_up_at_) give_up_at_ = after(command_reconnect_time);
            if (Clock::now() > give_up_at_) throw;
        }
    }
    return detached_ ? 0 : report_exit();
}

int RemoteCommand::report_exit() {
    if (exit_.at("status") == "timed_out" && !collect_) note("the command timed out");
    const json::value output_open = exit_.as_object()["output_open"];
    // A script that starts a server has not asked for more on its standard error.
    if (output_open == true && !collect_ && ::isatty(STDERR_FILENO) != 0)
        note("the command has left a process running, whose further output is discarded");
    if (collect_) {
        print_json(json::object{{"process_id", session_.at("process_id")},
                                {"exit_code", exit_.at("exit_code")},
                                {"status", exit_.at("status")},
                                {"output_open", output_open},
                                {"stdout_base64", to_base64(collected_[0])},
                                {"stderr_base64", to_base64(collected_[1])},
                                {"dropped_bytes", offset_ - std::ssize(collected_[0]) - std::ssize(collected_[1])}});
    }
    return from_json<int>(exit_.at("exit_code"));
}

void RemoteCommand::handle(json::value event, std::optional<std::int64_t> id) {
    give_up_at_.reset();
    const std::string type = cell(event.at("type"));
    if (type == "stdout" || type == "stderr") {
        pass_on(type == "stdout" ? STDOUT_FILENO : STDERR_FILENO, from_json<Bytes>(event.at("data_base64")).value,
                id.value_or(last_id_));
    } else if (type == "process_started") {
        started_ = true;
        relay_.aim_at(process_path());
    } else if (type == "resync_required") {
        const auto offset = from_json<std::int64_t>(event.at("offset"));
        note(std::to_string(offset - std::exchange(offset_, offset)) + " bytes of output were lost");
    } else if (type == "process_exited") {
        exit_ = std::move(event);
    } else if (type == "error") {
        throw error_from(event);
    } else if (type == "closed" && event.at("reason") == "revoked") {
        throw Error(Code::forbidden, "the command's session or its API key was revoked, or has expired");
    } else if (type == "closed" && event.at("reason") == "taken_over") {
        throw Error(Code::conflict, "another client has taken the session over");
    }
    last_id_ = id.value_or(last_id_);
}

void RemoteCommand::pass_on(int descriptor, std::string bytes, std::int64_t id) {
    offset_ += std::ssize(bytes);
    if (id <= replayed_until_) bytes = replay_filter_.pass(bytes);
    if (id == replayed_until_) bytes += replay_filter_.rest();
    if (!collect_) return write_output(descriptor, bytes);
    std::string& kept = collected_.at(descriptor - 1);
    kept += std::string_view(bytes).substr(0, max_collected - kept.size());
}

}  // namespace berth::cli
