#include "cluster/transport/streams.hpp"

namespace berth::cluster {
namespace {

/// A wait on a stream cannot be ended from outside, so it looks this often whether anybody still wants it.
constexpr auto look_interval = 200ms;

}  // namespace

std::int64_t Streams::add(std::unique_ptr<channel::Stream> stream) {
    open_[++last_] = std::move(stream);
    return last_;
}

std::shared_ptr<channel::Stream> Streams::find(std::int64_t number) const {
    const auto found = open_.find(number);
    if (found == open_.end()) throw channel::channel_lost("the worker has closed the stream");
    return found->second;
}

Task<std::string> Streams::pull(std::int64_t number) {
    std::string batch;
    while (batch.size() < stream_batch) {
        std::optional<channel::Frame> frame;
        try {
            const std::shared_ptr<channel::Stream> stream = find(number);
            frame = co_await stream->read(batch.empty() ? co_await deadline_in(look_interval) : Deadline());
        } catch (const Error&) {
            // Or else the next call meets it again.
            if (batch.empty()) throw;
        }
        if (!frame && batch.empty()) continue;
        if (frame) channel::append_frame(batch, frame->type, 0, frame->payload);
        if (!frame || frame->type == channel::FrameType::close) break;
    }
    co_return batch;
}

Task<bool> Streams::push(Push request, std::string bytes) {
    for (std::string_view rest = bytes; !rest.empty();) {
        const std::shared_ptr<channel::Stream> stream = find(request.stream);
        const std::optional<std::size_t> count = co_await stream->write(rest, co_await deadline_in(look_interval));
        if (!count) co_return false;
        rest.remove_prefix(*count);
    }
    if (request.ends) find(request.stream)->end_input();
    co_return true;
}

}  // namespace berth::cluster
