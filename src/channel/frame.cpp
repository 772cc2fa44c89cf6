#include "channel/frame.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.hpp"

namespace berth::channel {
namespace {

constexpr std::size_t max_marker = 64;

}  // namespace

void append_big_endian(std::string& out, std::uint64_t value, unsigned bytes) {
    while (bytes-- > 0) out += static_cast<char>(value >> (8U * bytes));
}

std::uint64_t read_big_endian(std::string_view bytes) {
    std::uint64_t value = 0;
    for (const char byte : bytes) value = (value << 8U) | static_cast<std::uint8_t>(byte);
    return value;
}

void append_frame(std::string& out, FrameType type, std::uint32_t stream, std::string_view head,
                  std::string_view tail) {
    out += static_cast<char>(type);
    append_big_endian(out, head.size() + tail.size(), 3);
    append_big_endian(out, stream, 4);
    out += head;
    out += tail;
}

void append_input(std::string& out, std::uint32_t stream, std::string_view bytes) {
    do {
        const void* found = ::memmem(bytes.data(), bytes.size(), sync_marker.data(), sync_marker.size());
        const std::size_t size = found == nullptr ? bytes.size() : static_cast<const char*>(found) - bytes.data() + 1;
        // Neither this byte nor a frame's type occurs in the marker, so none can begin or end in a header.
        append_frame(out, FrameType::input, stream, ".", bytes.substr(0, size));
        bytes.remove_prefix(size);
    } while (!bytes.empty());
}

void Decoder::feed(std::string_view bytes) {
    buffer_.erase(0, std::exchange(consumed_, 0));
    last_feed_ = buffer_.size();
    buffer_ += bytes;
}

bool Decoder::skip_past(std::string_view marker) {
    const std::size_t from = std::max(consumed_, last_feed_ - std::min(last_feed_, max_marker));
    const void* found = ::memmem(buffer_.data() + from, buffer_.size() - from, marker.data(), marker.size());
    if (found == nullptr) return false;
    consumed_ = static_cast<const char*>(found) - buffer_.data() + marker.size();
    return true;
}

void Decoder::discard() { consumed_ = std::max(consumed_, buffer_.size() - std::min(buffer_.size(), max_marker)); }

std::optional<Frame> Decoder::next() {
    const std::string_view rest = std::string_view(buffer_).substr(consumed_);
    if (rest.size() < header_size) return std::nullopt;
    const auto type = static_cast<std::uint8_t>(rest[0]);
    const std::size_t length = read_big_endian(rest.substr(1, 3));
    if (type < std::to_underlying(FrameType::hello) || type > std::to_underlying(FrameType::input)) {
        throw Error(Code::internal, "a frame has the unknown type " + std::to_string(type));
    }
    if (length > max_payload_) throw Error(Code::internal, "a frame claims " + std::to_string(length) + " bytes");
    if (rest.size() < header_size + length) return std::nullopt;
    consumed_ += header_size + length;
    return Frame{static_cast<FrameType>(type), static_cast<std::uint32_t>(read_big_endian(rest.substr(4, 4))),
                 std::string(rest.substr(header_size, length))};
}

}  // namespace berth::channel
