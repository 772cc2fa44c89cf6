// HTTP/1 to and from bytes. No message is passed on as it came: it is parsed, and written anew with our own framing.
#pragma once

#include <utility>

#include "gateway/codec/message.hpp"

namespace berth::gateway {

/// Reads one message. Its calls take what they use off the front of `input`, return nothing if they need more, and
/// throw a Refusal if the message is malformed or ambiguous.
class Http1Reader {
public:
    enum class Kind : std::uint8_t { request, response, response_to_head };

    explicit Http1Reader(Kind kind) : kind_(kind) {}

    std::optional<Head> head(std::string_view& input);

    /// A piece of `input`, or an empty one at the body's end.
    std::optional<std::string_view> body(std::string_view& input);

    /// Whether the end of the connection completes the message.
    bool end_of_input();

    Fields take_trailers() { return std::exchange(trailers_, {}); }
    bool done() const { return expects_ == Part::nothing; }
    bool keeps_alive() const { return keeps_alive_; }
    bool is_version_10() const { return version_10_; }

private:
    enum class Part : std::uint8_t {
        head,
        sized_body,
        body_until_close,
        chunk_size,
        chunk,
        chunk_end,
        trailers,
        nothing
    };

    std::optional<std::string_view> take_lines(std::string_view& input);

    Kind kind_;
    Part expects_ = Part::head;
    std::size_t scanned_ = 0;
    std::uint64_t remaining_ = 0;
    Fields trailers_;
    bool keeps_alive_ = false;
    bool version_10_ = false;
};

/// Writes one message.
class Http1Writer {
public:
    /// With `may_chunk` false, a body of unknown length ends with the connection.
    void head(std::string& out, const Head& head, bool close, bool may_chunk = true);

    // These go around each piece of the body.
    void before_piece(std::string& out, std::size_t size) const;
    void after_piece(std::string& out) const;

    void end(std::string& out, const Fields& trailers) const;

private:
    bool chunked_ = false;
};

/// Whether `bytes` start with an HTTP/1 request line. Nothing if that cannot be told yet.
std::optional<bool> starts_like_http1(std::string_view bytes);

}  // namespace berth::gateway
