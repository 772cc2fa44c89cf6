// One request and its response on one side of the gateway, in HTTP/1 or HTTP/2.
//
// Taking and putting never wait, so that all that has arrived goes out in one write.
#pragma once

#include "gateway/codec/message.hpp"
#include "gateway/core/stream.hpp"

namespace berth::gateway {

/// How long a guest has for a TLS handshake, or for a request's head once it has begun.
constexpr auto head_time = 20s;

/// How long a guest's connection may stay open without a request.
constexpr auto idle_time = 10min;

enum class Side : std::uint8_t { guest, upstream };

/// Its calls throw a Refusal if a guest's message is malformed, and an Error on any other failure.
class Exchange {
public:
    virtual ~Exchange() = default;

    // These return nothing until `more` has brought it. An informational head is followed by another.
    virtual std::optional<Head> take_head() = 0;
    /// Valid until the next call. Empty at the body's end.
    virtual std::optional<std::string_view> take_body() = 0;
    virtual Fields take_trailers() = 0;
    virtual Task<> more(Deadline deadline) = 0;

    /// Whether `more` has something to go on with by the deadline, which harms nothing.
    virtual Task<bool> has_more(Deadline deadline) = 0;

    /// Makes `more` throw from now on. What has been put is still delivered.
    virtual void stop_reading() = 0;

    virtual void put_head(const Head& head) = 0;
    virtual void put_body(std::string_view bytes) = 0;
    virtual void put_end(Fields trailers) = 0;

    /// Returns once what was put has been sent, which is what holds back a faster source.
    virtual Task<> flush() = 0;

    /// Whether the whole of this side's message has been put and sent.
    virtual bool is_sent() const = 0;

    /// Throws if the exchange has failed already.
    virtual void check() const = 0;

    /// Ends it so that its peer cannot take it for complete.
    virtual void abort(const std::string& why) = 0;

    /// Whether the host has said that it did not act on the request. `decline` tells the guest so, which can then
    /// retry.
    virtual bool declined() const { return false; }
    virtual void decline(const std::string& why) { abort(why); }

    /// `handler` is told if the peer gives up on the exchange.
    virtual void on_abandon(std::function<void()> handler) = 0;

    /// The connection itself, if a protocol could take it over.
    virtual Stream* upgradable() = 0;
};

}  // namespace berth::gateway
