// What a connection between two hosts runs on: TLS, or a simulation's network.
#pragma once

#include <span>

#include "base/async/task.hpp"

namespace berth::cluster {

/// One task may read while another sends, once the handshake is over.
class ByteStream {
public:
    virtual ~ByteStream() = default;

    virtual Task<> shake_hands(Deadline deadline) = 0;

    // As a Connection's.
    virtual std::optional<std::string> peer_name() const = 0;
    virtual std::string binding() const = 0;

    /// Returns 0 at the end. Throws if no byte comes for `patience`.
    virtual Task<std::size_t> read(std::span<char> buffer, Millis patience) = 0;
    virtual Task<> send(std::string_view bytes) = 0;
    virtual void close() = 0;
};

}  // namespace berth::cluster
