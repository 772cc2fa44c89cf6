// A session over a WebSocket, and the events of a watch.
#pragma once

#include "api/core/call.hpp"
#include "control/guest/file_watch.hpp"

namespace berth::api {

/// Without `token`, the first frame has to bring one.
Task<> attach(Call& call, std::optional<std::string> token);

/// The watch is connected.
Task<> stream_changes(EventSink& sink, control::FileWatch& watch, std::string session_id);

/// The session in the path, if `token` opens it.
Task<Session> authorize_session(Call& call, std::string token);

}  // namespace berth::api
