#include "cluster/remote_stream.hpp"

#include "cluster/messages.hpp"

namespace berth::cluster {
namespace {

/// For input that was written just before the stream was abandoned.
constexpr auto flush_time = 5s;

struct StreamState {
    std::shared_ptr<Wire> wire;
    std::int64_t number = 0;
    std::deque<channel::Frame> frames;
    std::string input;
    bool input_ends = false;
    bool pushing = false;
    bool guest_closed = false;
    bool abandoned = false;
    std::optional<Error> failure;
    Signal changed;
};

Task<> pull_batches(StreamState& state) {
    for (bool last = false; !last;) {
        co_await state.changed.wait_until([&] { return state.frames.empty() || state.abandoned; }, never);
        if (state.abandoned) co_return;
        channel::Decoder decoder(channel::max_guest_payload);
        decoder.feed((co_await state.wire->call("pull", {state.number})).bytes);
        while (std::optional<channel::Frame> frame = decoder.next()) {
            last = frame->type == channel::FrameType::close;
            state.guest_closed = state.guest_closed || last;
            state.frames.push_back(std::move(*frame));
        }
        state.changed.notify_all();
    }
}

Task<> push_batches(StreamState& state) {
    for (;;) {
        const auto has_input = [&] { return !state.input.empty() || state.input_ends; };
        co_await state.changed.wait_until([&] { return has_input() || state.abandoned; }, never);
        if (!has_input() || state.guest_closed) co_return;
        state.pushing = true;
        state.changed.notify_all();
        Parcel batch{to_json(Push{state.number, std::exchange(state.input_ends, false)}),
                     std::exchange(state.input, {})};
        if ((co_await state.wire->call("push", std::move(batch))).body != true) state.guest_closed = true;
        state.pushing = false;
        state.changed.notify_all();
    }
}

Task<> keep_pulling(std::shared_ptr<StreamState> state) {
    // Whatever went wrong, the guest may still be there for another stream.
    if (const std::optional<Error> error = co_await attempt(pull_batches(*state))) {
        const Error lost = channel::channel_lost(error->what());
        Error::Details details = lost.details();
        // An operation must tell a worker that is out of reach from a guest that has failed.
        if (error->detail("reason") == "node_unreachable") details.emplace_back("cause", "node_unreachable");
        state->failure = Error(lost.code(), lost.what(), std::move(details));
    }
    state->changed.notify_all();
}

Task<> keep_pushing(std::shared_ptr<StreamState> state) {
    // The reader learns why.
    if (co_await attempt(push_batches(*state))) state->guest_closed = true;
    state->pushing = false;
    state->changed.notify_all();
}

Task<> close_when_flushed(std::shared_ptr<StreamState> state) {
    co_await state->changed.wait_until(
        [&] { return state->guest_closed || (!state->pushing && state->input.empty() && !state->input_ends); },
        after(flush_time));
    state->wire->notify("close", state->number);
}

class RemoteStream final : public channel::Stream {
public:
    RemoteStream(const Executor& executor, std::shared_ptr<Wire> wire, std::int64_t number) : tasks_(executor) {
        state_->wire = std::move(wire);
        state_->number = number;
        tasks_.spawn("read a remote stream", keep_pulling(state_));
        tasks_.spawn("write a remote stream", keep_pushing(state_));
    }

    // NOLINTNEXTLINE(bugprone-exception-escape): what a coroutine throws goes to whoever awaits it.
    ~RemoteStream() override {
        state_->abandoned = true;
        state_->changed.notify_all();
        tasks_.spawn("close a remote stream", close_when_flushed(state_));
    }

    Task<std::optional<channel::Frame>> read(Deadline deadline) override {
        StreamState& state = *state_;
        if (!co_await state.changed.wait_until([&] { return !state.frames.empty() || state.failure; }, deadline))
            co_return std::nullopt;
        if (state.frames.empty() && state.failure) throw Error(*state.failure);
        channel::Frame frame = std::move(state.frames.front());
        state.frames.pop_front();
        if (state.frames.empty()) state.changed.notify_all();
        co_return frame;
    }

    Task<std::optional<std::size_t>> write(std::string_view bytes, Deadline deadline) override {
        StreamState& state = *state_;
        const auto settled = [&] { return state.failure || state.guest_closed || state.input.size() < stream_batch; };
        if (!co_await state.changed.wait_until(settled, deadline)) co_return 0;
        if (state.failure) throw Error(*state.failure);
        if (state.guest_closed) co_return std::nullopt;
        bytes = bytes.substr(0, stream_batch - state.input.size());
        state.input += bytes;
        state.changed.notify_all();
        co_return bytes.size();
    }

    void end_input() override {
        state_->input_ends = true;
        state_->changed.notify_all();
    }

private:
    std::shared_ptr<StreamState> state_ = std::make_shared<StreamState>();
    TaskGroup tasks_;
};

}  // namespace

std::unique_ptr<channel::Stream> remote_stream(const Executor& executor, std::shared_ptr<Wire> wire,
                                               std::int64_t number) {
    return std::make_unique<RemoteStream>(executor, std::move(wire), number);
}

}  // namespace berth::cluster
