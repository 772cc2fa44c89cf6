// A process's output as a reply: streamed as events, or collected into one body.
#pragma once

#include "api/call.hpp"

namespace berth::api {

/// The stream has begun. Trouble from here on is an `error` event.
Task<> stream_output(Call& call, control::ProcessReader& reader);

/// Ends a stream that has begun with an `error` event.
Task<> stream_failure(Call& call, Error error);

Task<> collect_output(Call& call, control::ProcessReader& reader);

}  // namespace berth::api
