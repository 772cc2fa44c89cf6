#include "channel/stream.hpp"

namespace berth::channel {

Error channel_lost(const std::string& why) { return {Code::service_unavailable, why, {{"reason", "channel_lost"}}}; }

bool is_channel_lost(const Error& error) { return error.detail("reason") == "channel_lost"; }

json::value parse_from_guest(std::string_view payload) {
    try {
        return parse_untrusted_json(payload);
    } catch (const Error& error) {
        throw Error(Code::internal, std::string("the guest sent ") + error.what());
    }
}

json::value result_of(const Frame& frame) {
    if (frame.type != FrameType::close) throw Error(Code::internal, "the guest sent a frame that nobody asked for");
    if (frame.payload.empty()) return nullptr;
    auto reply = from_guest<Reply>(parse_from_guest(frame.payload));
    if (!reply.failure) return std::move(reply.result);

    // A guest may report its own trouble, but may not pose as the server's authentication or as a lost channel.
    Failure failure = *reply.failure;
    const Code code = code_named(failure.code);
    if (code != Code::invalid_request && code != Code::not_found && code != Code::capacity_unavailable) {
        failure.code = "internal";
    }
    if (failure.reason != "command_not_found" && failure.reason != "command_not_executable") failure.reason.clear();
    throw failure.to_error();
}

Task<json::value> await_result(std::unique_ptr<Stream> stream, Deadline deadline) {
    const std::optional<Frame> frame = co_await stream->read(deadline);
    if (!frame) throw Error(Code::service_unavailable, "the guest did not answer in time");
    co_return result_of(*frame);
}

}  // namespace berth::channel
