#include "channel/own_commands.hpp"

namespace berth::channel {
namespace {

constexpr std::size_t kept_tail = 600;

Error not_ready(const std::string& what, const OwnCommand& command) {
    const std::string words = command.last_words();
    return {Code::failed_precondition, what + (words.empty() ? "" : ": " + words)};
}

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

std::string OwnCommand::last_words() const { return printable(join(split(trim(tail_), '\n'), " | "), 2 * kept_tail); }

Task<> start_service(Opener open, TemplateConfig config) {
    const TimeSource& clock = clock_of(co_await boost::asio::this_coro::executor);
    const Deadline deadline = clock.after(config.ready_timeout);
    std::optional<OwnCommand> service;
    if (!config.start.empty()) service = co_await OwnCommand::start(open, config.complete({config.start}));
    // With no check, it gets a moment in which to fail.
    for (Millis pause = config.ready.empty() ? 1s : 100ms;; pause = std::min<Millis>(2 * pause, 1s)) {
        const std::optional<Exit> exit = service ? co_await service->wait(clock.after(pause)) : std::nullopt;
        if (exit && exit->code != 0)
            throw not_ready("the start command exited with code " + std::to_string(exit->code), *service);
        if (config.ready.empty()) co_return;
        if (!service || exit) co_await sleep_for(pause);

        OwnCommand check =
            co_await OwnCommand::start(open, config.complete({.argv = config.ready, .timeout = config.ready_timeout}));
        const std::optional<Exit> verdict = co_await check.wait(deadline);
        if (verdict && verdict->code == 0) co_return;
        if (clock.has_passed(deadline))
            throw not_ready("the ready check did not pass within " + format_duration(config.ready_timeout), check);
    }
}

}  // namespace berth::channel
