// The framing of the guest channel: streams multiplexed over one byte stream. No I/O happens here.
//
// The byte stream has no connections of its own, and a snapshot or a crash can cut it in mid-frame. So each
// connection opens with `sync_marker`, which no frame from the host contains, and a `hello` that carries a nonce. The
// guest drops all its streams and answers with the marker, the nonce and its own `hello`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace berth::channel {

/// A newer host must keep speaking every released version, because suspended guests keep their agent.
constexpr std::uint32_t protocol_version = 2;

/// If the kernel's command line sets this, the agent listens on vsock. Otherwise it uses a virtio-serial port. A new
/// vsock connection only replaces the last one, and the byte stream goes on.
constexpr const char* vsock_variable = "BERTH_VSOCK";
constexpr std::uint32_t vsock_port = 1;

constexpr std::string_view sync_marker{
    "\xff"
    "BERTH\xff\x00\xff\xfeSYNC\xfe\xff",
    16};
constexpr std::size_t header_size = 8;
constexpr std::size_t max_host_payload = 4U << 20U;
constexpr std::size_t max_guest_payload = 2U << 20U;

/// The guest may send on a stream while its credit is positive. `close` needs none.
constexpr std::int64_t initial_credit = 256 << 10;

/// Likewise for the host's input, which counts by its bytes. The guest gives back what it has passed on.
constexpr std::int64_t input_window = 512 << 10;
constexpr std::size_t max_input = 64U << 10U;

enum class FrameType : std::uint8_t {
    hello = 1,  ///< Its stream field holds the sender's protocol version.
    open,       ///< From the host: a Request.
    data,       ///< From the guest: bytes.
    event,      ///< From the guest: JSON.
    credit,     ///< A decimal number.
    close,      ///< From the guest: a Reply, or nothing for a plain success. From the host: abandons the stream.
    resume,     ///< From the host: opens a stream with a Resume.
    input,      ///< From the host: a byte that means nothing, then bytes. With none, the end of the input.
};

/// On the wire: the type, a 24-bit length and a 32-bit stream, both big-endian, then the payload.
struct Frame {
    FrameType type = FrameType::close;
    std::uint32_t stream = 0;
    std::string payload;
};

/// Never zero, so that empty frames use up credit too.
constexpr std::int64_t cost_of(std::size_t payload_size) { return static_cast<std::int64_t>(payload_size) + 64; }

void append_frame(std::string& out, FrameType type, std::uint32_t stream, std::string_view head,
                  std::string_view tail = {});

/// As many `input` frames as it takes for none to contain the marker.
void append_input(std::string& out, std::uint32_t stream, std::string_view bytes);

void append_big_endian(std::string& out, std::uint64_t value, unsigned bytes);
std::uint64_t read_big_endian(std::string_view bytes);

class Decoder {
public:
    explicit Decoder(std::size_t max_payload) : max_payload_(max_payload) {}

    void feed(std::string_view bytes);

    /// If `marker` has arrived, drops all up to its end. Call it after each `feed`.
    bool skip_past(std::string_view marker);

    /// Drops all but the last bytes, which may be the start of a marker.
    void discard();

    /// Throws on an unknown type or an oversized length.
    std::optional<Frame> next();

private:
    std::size_t max_payload_;
    std::string buffer_;
    std::size_t consumed_ = 0;
    std::size_t last_feed_ = 0;
};

}  // namespace berth::channel
