// The channel at its fastest, for the benchmark: streams that no file and no process feeds or drains.
#pragma once

#include "guest/core/host_link.hpp"

namespace berth::guest {

class Zeros {
public:
    explicit Zeros(HostLink& host) : host_(host) {}

    /// Sends `count` bytes, and replies. With 0, it discards input instead, and replies at the end of that.
    void start(StreamId stream, std::int64_t count);

    void credit(StreamId stream);
    void input(StreamId stream, std::string_view bytes);
    void abandon(StreamId stream) { left_.erase(stream); }
    void abandon_all() { left_.clear(); }

private:
    HostLink& host_;
    std::map<StreamId, std::int64_t> left_;
};

}  // namespace berth::guest
