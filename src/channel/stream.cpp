#include "channel/stream.hpp"

namespace berth::channel {
namespace {

constexpr std::array guest_codes{Code::invalid_request, Code::forbidden,           Code::not_found,
                                 Code::conflict,        Code::failed_precondition, Code::capacity_unavailable,
                                 Code::upstream_error};
constexpr auto guest_reasons = std::to_array<Reason>({Reason::command_not_found, Reason::command_not_executable,
                                                      Reason::path_not_found, Reason::no_space, Reason::port_closed,
                                                      Reason::stdin_closed, Reason::path_exists, Reason::unknown_user});

}  // namespace

Error channel_lost(const std::string& why) { return {Code::service_unavailable, why, Reason::channel_lost}; }

bool is_channel_lost(const Error& error) { return error.is(Reason::channel_lost); }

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
    if (std::ranges::count(guest_codes, code_named(failure.code)) == 0) failure.code = "internal";
    if (std::ranges::count(guest_reasons, failure.reason) == 0) failure.reason = Reason::none;
    if (failure.reason == Reason::path_not_found)
        throw Error(Code::not_found, failure.to_error().what(), {{"resource", "path"}});
    throw failure.to_error();
}

Task<json::value> await_result(std::unique_ptr<Stream> stream, Deadline deadline) {
    const std::optional<Frame> frame = co_await stream->read(deadline);
    if (!frame) throw Error(Code::service_unavailable, "the guest did not answer in time");
    co_return result_of(*frame);
}

}  // namespace berth::channel
