// One command in a sandbox, from its session to its exit, across restarts of the server.
#pragma once

#include "cli/client/signal_relay.hpp"
#include "cli/terminal/local_input.hpp"
#include "cli/terminal/query_filter.hpp"

namespace berth::cli {

class RemoteCommand {
public:
    /// With `collect`, the result is printed as JSON.
    RemoteCommand(ApiClient& client, SignalRelay& relay, std::string sandbox_path, json::value session, bool collect)
        : client_(client),
          relay_(relay),
          sandbox_path_(std::move(sandbox_path)),
          session_(std::move(session)),
          collect_(collect) {}

    // Each returns the exit code.
    int follow();

    /// Passes standard input on too. `size_changes` is given if the command has a terminal.
    int converse(Fd size_changes);

    /// Call it before attaching to a terminal that has been in use.
    void expect_replay();

    /// Whether the user left it running.
    bool detached() const { return detached_; }

private:
    class Conversation;

    int finish(const std::function<void()>& attempt_once);
    int report_exit();
    std::string process_path() const;
    void handle(json::value event, std::optional<std::int64_t> id);
    void pass_on(int descriptor, std::string bytes, std::int64_t id);

    ApiClient& client_;
    SignalRelay& relay_;
    std::string sandbox_path_;
    json::value session_;
    bool collect_;
    bool started_ = false;
    bool detached_ = false;
    std::int64_t last_id_ = 0;
    std::int64_t offset_ = 0;
    std::int64_t replayed_until_ = 0;
    QueryFilter replay_filter_;
    std::optional<Deadline> give_up_at_;
    std::array<std::string, 2> collected_;
    json::value exit_;
};

}  // namespace berth::cli
