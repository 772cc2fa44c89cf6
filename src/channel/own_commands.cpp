#include "channel/own_commands.hpp"

namespace berth::channel {
namespace {

constexpr std::size_t kept_tail = 600;

}  // namespace

Task<OwnCommand> OwnCommand::start(const Opener& open, Command command, Listener listener) {
    OwnCommand started;
    started.id_ = ProcessId::generate().str();
    started.listener_ = std::move(listener);
    started.stream_ = co_await open({Call::attach, to_json(Attach{started.id_, std::move(command)})});
    co_return started;
}

Task<std::optional<Exit>> OwnCommand::wait(Deadline deadline) {
    const TimeSource& clock = clock_of(co_await boost::asio::this_coro::executor);
    while (!exit_ && !clock.has_passed(deadline)) {
        const std::optional<Frame> frame = co_await stream_->read(deadline);
        if (frame && frame->type == FrameType::close) exit_ = from_guest<Exit>(result_of(*frame));
        if (!frame || frame->type != FrameType::data || frame->payload.size() < output_prefix_size) continue;
        const std::string_view output = std::string_view(frame->payload).substr(output_prefix_size);
        if (listener_) listener_(output);
        tail_ += output.substr(output.size() - std::min(output.size(), kept_tail));
        tail_.erase(0, tail_.size() - std::min(tail_.size(), kept_tail));
    }
    co_return exit_;
}

std::string last_words_of(std::string_view output) {
    output.remove_prefix(output.size() - std::min(output.size(), kept_tail));
    return printable(join(split(trim(output), '\n'), " | "), 2 * kept_tail);
}

std::string OwnCommand::last_words() const { return last_words_of(tail_); }

}  // namespace berth::channel
