// What the services that E2B has inside a sandbox share: the check of a request, and the Connect protocol.
#pragma once

#include "api/e2b/routes.hpp"
#include "api/e2b/traffic.hpp"

namespace berth::api::e2b {

/// The sandbox of a request that has shown its right to it.
struct Guest {
    Sandbox sandbox;
    Caller caller;
    std::optional<std::string> user;

    /// As E2B does it: by root, for the user.
    channel::FileCall file_call(const std::string& path) const;
};

/// The messages of a reply that streams.
class RpcStream {
public:
    RpcStream(Call& call, const Guest& guest);

    Task<> send(std::string message);

    /// Call it after each quiet moment. False if the client has gone. Throws at the client's deadline.
    Task<bool> keep_alive(const char* message);

    /// Throws once the key that was given the token has ended. Sending and keeping alive check that too.
    Task<> confirm_key() { return guard_.check(); }

    /// The end of such a moment. Some clients give up just after their deadline, with an error that says less.
    Deadline next_look() const {
        return std::min(after(std::min<Millis>(interval_, 500ms)), timeout ? started_ + *timeout : never);
    }

    /// Unless the sandbox has gone, which clients expect to cut the connection.
    Task<> end(std::optional<Error> error);

    /// From `Connect-Timeout-Ms`.
    std::optional<Millis> timeout;

private:
    Task<> send_frame(char flags, std::string_view message);

    Call& call_;
    const Guest& guest_;
    control::Sessions::Guard guard_;
    Millis interval_;
    Deadline started_ = Clock::now();
    Deadline last_sent_ = started_;
};

/// The messages of a request that streams.
class RpcInput {
public:
    explicit RpcInput(Call& call) : call_(call) {}

    /// Makes the next one the call's body. False at the end.
    Task<bool> next(Millis patience);

private:
    Call& call_;
    std::string pending_;
    ScopeExit counted_;
};

Error deadline_exceeded();

/// From `?username=`.
std::optional<std::string> user_in_query(const Call& call);

using GuestHandler = std::function<Task<>(Call&, const Guest&)>;

/// Runs the handler, and gives its errors E2B's meaning.
Task<> serve_guest(Call& call, Guest guest, GuestHandler handler);

/// For a request with the access token.
Handler guarded(GuestHandler handler);

Route unary(const std::string& method, Task<json::object> (*handler)(Call&, const Guest&));
/// For a handler that replies by itself.
Route unary(const std::string& method, const GuestHandler& handler);
Route streaming(const std::string& method, Task<> (*handler)(Call&, const Guest&, RpcStream&),
                bool takes_stream = false);

}  // namespace berth::api::e2b
