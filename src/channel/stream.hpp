// The host's end of one stream. It is all that the layers above a worker see of a guest.
#pragma once

#include "base/async/async.hpp"
#include "channel/frame.hpp"
#include "channel/messages.hpp"

namespace berth::channel {

/// Destroying it abandons the stream.
class Stream {
public:
    virtual ~Stream() = default;

    /// The next `data`, `event` or `close` frame, or nothing at the deadline. Reading is what gives the guest credit.
    /// Throws `channel_lost` once the connection has ended.
    virtual Task<std::optional<Frame>> read(Deadline deadline) = 0;

    /// Sends some of `bytes` and returns how many, or 0 at the deadline. Nothing if the guest has closed the stream,
    /// and `read` tells why. One task may write while another reads.
    virtual Task<std::optional<std::size_t>> write(std::string_view bytes, Deadline deadline) = 0;
    virtual void end_input() = 0;
};

Error channel_lost(const std::string& why);
bool is_channel_lost(const Error& error);

/// The result in a `close` frame. Throws the guest's error if it holds one.
json::value result_of(const Frame& frame);

/// The result of a request that streams nothing.
Task<json::value> await_result(std::unique_ptr<Stream> stream, Deadline deadline);

/// Like from_json, with an error that blames the guest.
template <class T>
T from_guest(const json::value& value) {
    try {
        return from_json<T>(value);
    } catch (const Error& error) {
        throw Error(Code::internal, std::string("the guest sent a malformed message: ") + error.what());
    }
}

/// Parses a payload, with an error that blames the guest.
json::value parse_from_guest(std::string_view payload);

}  // namespace berth::channel
