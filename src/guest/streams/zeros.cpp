#include "guest/streams/zeros.hpp"

namespace berth::guest {

void Zeros::start(StreamId stream, std::int64_t count) {
    left_[stream] = count;
    credit(stream);
}

void Zeros::credit(StreamId stream) {
    const auto found = left_.find(stream);
    if (found == left_.end() || found->second <= 0) return;
    static const std::string zeros(channel::max_input, '\0');
    for (std::int64_t& left = found->second; left > 0; left -= std::ssize(zeros)) {
        if (!host_.has_credit(stream)) return;
        host_.send(stream, channel::FrameType::data, std::string_view(zeros).substr(0, left));
    }
    left_.erase(found);
    host_.reply(stream);
}

void Zeros::input(StreamId stream, std::string_view bytes) {
    if (!left_.contains(stream)) return;
    if (!bytes.empty()) return host_.send(stream, channel::FrameType::credit, std::to_string(bytes.size()));
    left_.erase(stream);
    host_.reply(stream);
}

}  // namespace berth::guest
