// A process's output as a reply: streamed as events, or collected into one body.
#pragma once

#include "api/core/call.hpp"

namespace berth::api {

/// The stream has begun. Trouble from here on is an `error` event.
Task<> stream_output(EventSink& sink, control::ProcessReader& reader, std::string session_id);

/// Ends a stream that has begun with an `error` event.
Task<> stream_failure(EventSink& sink, Error error);

Task<> collect_output(Call& call, control::ProcessReader& reader);

/// The first event of every session.
http::Event attached_event(const std::string& session_id, const Sandbox& sandbox);

}  // namespace berth::api
