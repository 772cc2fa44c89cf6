// `berth run` and `berth exec`.
#include <csignal>

#include "base/scope_exit.hpp"
#include "cli/output.hpp"
#include "cli/request_bodies.hpp"
#include "cli/signal_relay.hpp"

namespace berth::cli {
namespace {

constexpr auto reconnect_time = 60s;
constexpr std::size_t max_collected = 16 * mib;

/// One command, from its session to its exit, across restarts of the server.
class RemoteCommand {
public:
    RemoteCommand(ApiClient& client, SignalRelay& relay, std::string sandbox_path, bool collect)
        : client_(client), relay_(relay), sandbox_path_(std::move(sandbox_path)), collect_(collect) {}

    int run(const json::object& body) {
        const json::value session = client_.call("POST", sandbox_path_ + "/commands", body);
        process_id_ = cell(session.at("process_id"));
        try {
            follow(session.at("attach"));
        } catch (const Error& error) {
            // As a local command would end, by SIGPIPE, if its reader went away.
            if (error.detail("reason") == "output_closed")
                client_.call("POST", process_path() + ":signal", json::object{{"signal", SIGPIPE}});
            throw;
        }
        if (exit_.at("status") == "timed_out" && !collect_) note("the command timed out");
        if (collect_) {
            print_json(
                json::object{{"process_id", process_id_},
                             {"exit_code", exit_.at("exit_code")},
                             {"status", exit_.at("status")},
                             {"stdout_base64", to_base64(collected_[0])},
                             {"stderr_base64", to_base64(collected_[1])},
                             {"dropped_bytes", offset_ - std::ssize(collected_[0]) - std::ssize(collected_[1])}});
        }
        return from_json<int>(exit_.at("exit_code"));
    }

private:
    std::string process_path() const { return sandbox_path_ + "/processes/" + process_id_; }

    void follow(const json::value& attach) {
        for (; exit_.is_null(); std::this_thread::sleep_for(exit_.is_null() ? 200ms : 0ms)) {
            http::Headers headers{{"Last-Event-ID", std::to_string(last_id_)}};
            // The session's token starts the command. It expires soon, so from then on the API key serves.
            if (!started_) headers.emplace_back("Authorization", "Bearer " + cell(attach.at("token")));
            try {
                client_.stream(started_ ? process_path() + "/events" : cell(attach.at("events_url")), headers,
                               [this](const http::Event& event) { handle(event); });
            } catch (const Error& error) {
                const bool at_rest = started_ && (error.detail("state").starts_with("paus") ||
                                                  error.detail("state").starts_with("suspend"));
                if (!at_rest && error.code() != Code::service_unavailable) throw;
                if (at_rest) give_up_at_.reset();
                if (!give_up_at_) give_up_at_ = after(reconnect_time);
                if (Clock::now() > *give_up_at_) throw;
            }
        }
    }

    void handle(const http::Event& event) {
        give_up_at_.reset();
        json::value data = parse_json(event.data);
        if (event.name == "stdout" || event.name == "stderr") {
            const std::optional<std::string> bytes = from_base64(data.at("data_base64").as_string());
            if (!bytes) throw Error(Code::internal, "the server sent output that is not base64");
            pass_on(event.name == "stdout" ? STDOUT_FILENO : STDERR_FILENO, *bytes);
        } else if (event.name == "process_started") {
            started_ = true;
            relay_.aim_at(process_path());
        } else if (event.name == "resync_required") {
            const auto offset = from_json<std::int64_t>(data.at("offset"));
            note(std::to_string(offset - std::exchange(offset_, offset)) + " bytes of output were lost");
        } else if (event.name == "process_exited") {
            exit_ = std::move(data);
        } else if (event.name == "error") {
            throw error_from(data);
        } else if (event.name == "closed" && data.at("reason") == "revoked") {
            throw Error(Code::forbidden, "the command's session was revoked");
        }
        last_id_ = event.id.value_or(last_id_);
    }

    void pass_on(int descriptor, std::string_view bytes) {
        offset_ += std::ssize(bytes);
        if (!collect_) return write_output(descriptor, bytes);
        std::string& kept = collected_.at(descriptor - 1);
        kept += bytes.substr(0, max_collected - kept.size());
    }

    ApiClient& client_;
    SignalRelay& relay_;
    std::string sandbox_path_;
    bool collect_;
    std::string process_id_;
    bool started_ = false;
    std::int64_t last_id_ = 0;
    std::int64_t offset_ = 0;
    std::optional<Deadline> give_up_at_;
    std::array<std::string, 2> collected_;
    json::value exit_;
};

}  // namespace

int exec(const Invocation& call, const std::string& sandbox, const CommandOptions& command) {
    const json::object body = command_body(command);
    ApiClient client(Endpoint::of(call.config));
    const std::string path = client.sandbox_path(sandbox);
    SignalRelay relay(client.endpoint());
    return RemoteCommand(client, relay, path, call.json).run(body);
}

int run(const Invocation& call, const SandboxOptions& sandbox, const CommandOptions& command) {
    const json::object body = command_body(command);
    // If this program is killed, the server deletes the sandbox in its place.
    SandboxOptions disposable = sandbox;
    disposable.idle_timeout = "5m";
    disposable.idle_action = "delete";
    json::object spec = sandbox_body(disposable);
    spec["snapshot_schedule"] = json::object{{"enabled", false}};

    ApiClient client(Endpoint::of(call.config));
    SignalRelay relay(client.endpoint());
    const json::object accepted = client.create_sandbox(spec);
    const std::string path = "/v1/sandboxes/" + cell(accepted.at("sandbox_id"));
    const ScopeExit remove([&] {
        try {
            client.perform("DELETE", path);
        } catch (const std::exception& error) {
            if (to_error(std::current_exception()).code() != Code::not_found)
                note("cannot delete " + cell(accepted.at("sandbox_id")) + ": " + error.what());
        }
    });
    require_success(accepted);
    if (const int signal = relay.received()) return 128 + signal;
    return RemoteCommand(client, relay, path, call.json).run(body);
}

}  // namespace berth::cli
