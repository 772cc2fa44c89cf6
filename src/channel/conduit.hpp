// A stream that carries a file or a connection.
#pragma once

#include "channel/stream.hpp"

namespace berth::channel {

class Conduit {
public:
    /// How long a guest may leave a transfer without progress.
    static constexpr Millis patience = 2min;

    /// `on_use` is told of all traffic.
    explicit Conduit(std::unique_ptr<Stream> stream, std::function<void()> on_use = nullptr)
        : stream_(std::move(stream)), on_use_(std::move(on_use)) {}

    /// A `data` or `event` frame, or the `close` of a success. Nothing at the deadline. Throws the guest's error.
    Task<std::optional<Frame>> read(Deadline deadline);

    /// Likewise, and throws if nothing comes in time.
    Task<Frame> next(Millis wait = patience);

    template <class T>
    Task<T> next_event() {
        const Frame frame = co_await next();
        if (frame.type != FrameType::event) throw Error(Code::internal, "the guest left out an event");
        co_return from_guest<T>(parse_from_guest(frame.payload));
    }

    /// False if the guest takes no more, and reading tells why. `wanted` is asked each second that it has no room, and
    /// without that, this gives up when its patience ends.
    Task<bool> write(std::string_view bytes, std::function<bool()> wanted = nullptr);

    /// For as long as this lives.
    void keep(ScopeExit hold) { hold_ = std::move(hold); }

    Task<std::optional<std::size_t>> write_some(std::string_view bytes, Deadline deadline) {
        return stream_->write(bytes, deadline);
    }
    void end_input() { stream_->end_input(); }

    /// Ends the input, and waits for the reply.
    Task<json::value> finish(Millis wait = patience);

private:
    std::unique_ptr<Stream> stream_;
    std::function<void()> on_use_;
    ScopeExit hold_;
};

}  // namespace berth::channel
