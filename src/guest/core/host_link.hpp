// The guest's side of the channel, on a virtio-serial port or on vsock.
#pragma once

#include "channel/frame.hpp"
#include "channel/messages.hpp"
#include "guest/core/poller.hpp"

namespace berth::guest {

/// Never reused, unlike the host's numbers, which start again with each connection.
using StreamId = std::uint64_t;

/// How long, in the guest's running time, a reader that Berth itself cut off keeps its place.
constexpr auto hold_time = 60s;

class HostLink {
public:
    struct Handlers {
        // What these two throw becomes the reply.
        std::function<void(const channel::Resume&)> resume;
        std::function<void(StreamId, const channel::Request&)> request;

        std::function<void(StreamId)> credit;
        std::function<void(StreamId, std::string_view)> input;  ///< No bytes mean the end.
        std::function<void(StreamId)> abandoned;
        std::function<void()> disconnected;
    };

    HostLink(Poller& poller, Handlers handlers);

    bool has_credit(StreamId stream) const;

    // These do nothing on a stream that has ended.
    void send(StreamId stream, channel::FrameType type, std::string_view head, std::string_view tail = {});
    void reply(StreamId stream, json::value result = nullptr);
    void fail(StreamId stream, const Error& error);

    /// Writes as much as the port takes.
    void flush();

    /// Writes what is queued and then nothing, until the host speaks again.
    void fall_silent() { silent_after_ = output_.size(); }

    /// Abandons the streams of a host that has been away too long. Returns when that will be, if it is away.
    std::optional<Deadline> tick();

private:
    void use(Fd port);
    void accept();
    void receive();
    void handle(const channel::Frame& frame);
    void disconnect();

    Poller& poller_;
    Handlers handlers_;
    Fd listener_;
    ScopeExit listener_watch_;
    Fd port_;
    ScopeExit watch_;
    channel::Decoder decoder_{channel::max_host_payload};
    bool synchronized_ = false;
    std::uint64_t connection_ = 0;
    std::map<StreamId, std::int64_t> credit_;
    std::string output_;
    std::size_t written_ = 0;
    std::optional<std::size_t> silent_after_;
    std::optional<Deadline> give_up_at_;
};

}  // namespace berth::guest
