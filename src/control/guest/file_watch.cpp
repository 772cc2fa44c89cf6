#include "control/guest/file_watch.hpp"

namespace berth::control {

channel::Request FileWatch::request(const Sandbox& sandbox) const {
    return file_request(sandbox, channel::Call::watch,
                        {.path = session_.path, .user = session_.command.user, .recursive = session_.recursive});
}

Task<> FileWatch::connect() {
    GuestAccess::Opened opened = co_await access_.open({session_.org}, session_.sandbox, Activity::access,
                                                       [this](const Sandbox& sandbox) { return request(sandbox); });
    sandbox_ = std::move(opened.sandbox);
    co_await conduit_.emplace(std::move(opened.stream)).next_event<FileEvent>();
}

Task<std::optional<FileEvent>> FileWatch::next(Deadline deadline) {
    co_await guard_.check();
    if (!conduit_) {
        auto opened =
            co_await access_.reopen({session_.org}, session_.sandbox, sandbox_.lineage, request(sandbox_), deadline);
        if (!opened) co_return std::nullopt;
        conduit_.emplace(std::move(opened->stream));
    }
    try {
        const std::optional<channel::Frame> frame = co_await conduit_->read(deadline);
        if (frame && frame->type != channel::FrameType::event) throw Error(Code::internal, "the guest ended the watch");
        if (frame) co_return channel::from_guest<FileEvent>(channel::parse_from_guest(frame->payload));
    } catch (const Error& error) {
        if (!channel::is_channel_lost(error)) throw;
        conduit_.reset();
    }
    co_return std::nullopt;
}

}  // namespace berth::control
