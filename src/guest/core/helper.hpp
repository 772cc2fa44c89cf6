// Work on files, in a child of the agent: it can block, and it runs as a user and within the workload's limits.
#pragma once

#include <functional>

#include "channel/frame.hpp"
#include "channel/messages.hpp"
#include "guest/core/workload.hpp"

namespace berth::guest {

/// A helper and the agent exchange messages. Those of the helper start with the type of the frame to make of them.
constexpr std::size_t max_helper_message = channel::max_input + 1;

/// The helper's end. Its calls block.
class HelperLink {
public:
    explicit HelperLink(Fd socket) : socket_(std::move(socket)) {}

    void send(channel::FrameType type, std::string_view payload) const;
    void send_bytes(std::string_view bytes) const;

    template <class T>
    void send_event(const T& event) const {
        send(channel::FrameType::event, encode(event));
    }

    /// No bytes once all have come. If the host gives up first, this ends the helper by throwing.
    std::string_view read();

private:
    Fd socket_;
    std::string buffer_;
    bool ended_ = false;
};

struct Helper {
    Fd socket;
    Fd process;
    pid_t pid = 0;

    /// What `work` returns or throws becomes the last message.
    static Helper start(const ProcessTree& tree, const std::function<json::value(HelperLink&)>& work);

    void kill() const;
};

}  // namespace berth::guest
