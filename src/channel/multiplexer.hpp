// The host's side of the channel protocol, without I/O: bytes in, bytes out.
//
// The guest is hostile. It can make the host hold one partial frame, and for each stream that the host opened, its
// credit and two frames. Anything else is a violation, and `receive` throws.
#pragma once

#include <deque>
#include <map>

#include "channel/frame.hpp"
#include "channel/messages.hpp"

namespace berth::channel {

class Multiplexer {
public:
    /// Queues the greeting. `nonce` is text that the guest has never seen.
    explicit Multiplexer(const std::string& nonce);

    /// Returns the streams that have new frames.
    std::vector<std::uint32_t> receive(std::string_view bytes);

    /// Set once the guest has answered the greeting.
    std::optional<std::uint32_t> guest_version() const { return guest_version_; }

    /// Throws `capacity_unavailable` if too much is open or unsent.
    std::uint32_t open(const Request& request);
    std::uint32_t open(const Resume& resume) { return open(FrameType::resume, resume.to_words()); }
    std::optional<Frame> take(std::uint32_t stream);
    void abandon(std::uint32_t stream);

    bool closed(std::uint32_t stream) const { return streams_.at(stream).closed; }

    /// Whether the guest has room for more input, and reads what it is sent.
    bool writable(std::uint32_t stream) const;

    /// At most `max_input` bytes. None end the input.
    void write(std::uint32_t stream, std::string_view bytes);

    bool has_output() const { return !output_.empty(); }
    std::string take_output() { return std::exchange(output_, {}); }

private:
    static constexpr std::size_t max_streams = 1024;
    static constexpr std::int64_t max_slack = max_streams * initial_credit;

    struct Inbox {
        std::deque<Frame> frames;
        std::int64_t credit = initial_credit;
        std::int64_t owed = 0;
        std::int64_t unconfirmed_input = 0;
        bool large_reply = false;
        bool closed = false;
    };

    std::uint32_t open(FrameType type, const std::string& payload);
    bool accept(Frame frame);

    std::string awaited_marker_;
    Decoder decoder_{max_guest_payload};
    std::optional<std::uint32_t> guest_version_;
    std::map<std::uint32_t, Inbox> streams_;
    std::uint32_t last_stream_ = 0;
    std::string output_;

    // What the guest may still send to nobody: the end of an earlier connection, and that of abandoned streams.
    std::int64_t leftovers_ = max_slack;
    std::int64_t slack_ = 0;
};

}  // namespace berth::channel
