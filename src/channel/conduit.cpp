#include "channel/conduit.hpp"

namespace berth::channel {
namespace {

Error no_progress() { return {Code::service_unavailable, "the guest did not answer in time"}; }

}  // namespace

Task<std::optional<Frame>> Conduit::read(Deadline deadline) {
    std::optional<Frame> frame = co_await stream_->read(deadline);
    if (frame && on_use_) on_use_();
    if (frame && frame->type == FrameType::close) result_of(*frame);
    co_return frame;
}

Task<Frame> Conduit::next(Millis wait) {
    std::optional<Frame> frame = co_await read(co_await deadline_in(wait));
    if (!frame) throw no_progress();
    co_return std::move(*frame);
}

Task<bool> Conduit::write(std::string_view bytes, std::function<bool()> wanted) {
    while (!bytes.empty()) {
        const std::optional<std::size_t> count =
            co_await stream_->write(bytes, co_await deadline_in(wanted ? 1s : patience));
        if (count == 0 && !wanted) throw no_progress();
        if (!count || (count == 0 && !wanted())) co_return false;
        if (count != 0 && on_use_) on_use_();
        bytes.remove_prefix(*count);
    }
    co_return true;
}

Task<json::value> Conduit::finish(Millis wait) {
    end_input();
    co_return result_of(co_await next(wait));
}

}  // namespace berth::channel
