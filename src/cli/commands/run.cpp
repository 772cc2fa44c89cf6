// `berth run`, `berth exec` and `berth shell`.
#include "base/scope_exit.hpp"
#include "cli/client/remote_command.hpp"
#include "cli/commands/request_bodies.hpp"
#include "cli/terminal/output.hpp"

namespace berth::cli {
namespace {

/// One command, and all that has to be set up before it has a sandbox.
class Launcher {
public:
    Launcher(const Invocation& call, const CommandOptions& command, bool is_shell)
        : call_(call),
          command_(command),
          is_shell_(is_shell),
          body_(command_body(command)),
          size_changes_(command.with_terminal ? watch_terminal_size() : Fd()),
          client_(Endpoint::of(call.config)),
          relay_(client_.endpoint()) {
        if (command.with_stdin) body_["stdin"] = true;
        if (!command.with_terminal) return;
        body_[is_shell ? "size" : "pty"] = to_json(terminal_size());
        if (const char* kind = ::secure_getenv("TERM")) body_["env"].as_object().emplace("TERM", printable(kind));
    }

    int run_in(const std::string& sandbox, const std::optional<std::string>& earlier = std::nullopt) {
        const std::string path = client_.sandbox_path(sandbox);
        const json::value session =
            earlier ? client_.call("POST", path + "/sessions/" + percent_encode(*earlier) + ":renew")
                    : client_.call("POST", path + (is_shell_ ? "/terminal-sessions" : "/commands"), body_);
        RemoteCommand remote(client_, relay_, path, session, call_.json);
        if (earlier) remote.expect_replay();
        const bool takes_input = command_.with_stdin || command_.with_terminal;
        const int status = takes_input ? remote.converse(std::move(size_changes_)) : remote.follow();
        // At the end, since the other side of a pipe may be slow to start.
        if (!takes_input && has_unread_input())
            note("-i is missing, so the command got none of the standard input; to silence this, add </dev/null");
        if (!remote.detached()) return status;
        if (std::exchange(disposable_, false)) {
            client_.perform("PATCH", path,
                            json::object{{"auto_lifecycle", json::object{{"mode", "inherit_template_default"}}},
                                         {"snapshot_schedule", json::object{{"enabled", true}}}});
            note("the sandbox is kept; to delete it: berth rm " + sandbox);
        }
        note("detached; to return: berth shell " + sandbox + " --attach " + cell(session.at("id")));
        return status;
    }

    int run_in_new(const json::object& spec) {
        disposable_ = true;
        client_.on_wait = [this] { return relay_.exit_on_signal(); };
        const json::object accepted = client_.create_sandbox(spec, call_.config.queue_timeout);
        const std::string id = cell(accepted.at("sandbox_id"));
        const ScopeExit remove([&] {
            try {
                if (disposable_) client_.perform("DELETE", "/v1/sandboxes/" + id);
            } catch (const std::exception& error) {
                if (to_error(std::current_exception()).code() != Code::not_found)
                    note("cannot delete " + id + ": " + error.what());
            }
        });
        require_success(accepted);
        if (const int signal = relay_.received()) return 128 + signal;
        return run_in(id);
    }

private:
    const Invocation& call_;
    const CommandOptions& command_;
    bool is_shell_;
    bool disposable_ = false;
    json::object body_;
    Fd size_changes_;
    ApiClient client_;
    SignalRelay relay_;
};

/// If this program is killed, the server deletes the sandbox in its place.
json::object disposable_body(SandboxOptions options) {
    options.idle_timeout = "5m";
    options.idle_action = "delete";
    json::object spec = sandbox_body(options);
    spec["snapshot_schedule"] = json::object{{"enabled", false}};
    spec["disposable"] = true;
    return spec;
}

}  // namespace

int exec(const Invocation& call, const std::string& sandbox, const CommandOptions& command) {
    return Launcher(call, command, false).run_in(sandbox);
}

int run(const Invocation& call, const SandboxOptions& sandbox, const CommandOptions& command) {
    const json::object spec = disposable_body(sandbox);
    return Launcher(call, command, false).run_in_new(spec);
}

int shell(const Invocation& call, const std::optional<std::string>& sandbox, const SandboxOptions& fresh,
          CommandOptions command, const std::optional<std::string>& session) {
    const json::object spec = disposable_body(fresh);
    if (sandbox && spec != disposable_body({}))
        throw Error(Code::invalid_request, "the options for a new sandbox cannot go with one that exists");
    command.argv = {"/bin/sh", "-c", R"([ -x "$SHELL" ] && exec "$SHELL" -l; exec /bin/sh -l)"};
    command.with_terminal = true;
    Launcher launcher(call, command, true);
    return sandbox ? launcher.run_in(*sandbox, session) : launcher.run_in_new(spec);
}

}  // namespace berth::cli
