// Streams that are joined to a socket: a helper's, or a connection to one of the guest's ports.
#pragma once

#include <deque>

#include "guest/core/helper.hpp"
#include "guest/core/host_link.hpp"

namespace berth::guest {

class Bridges {
public:
    Bridges(Poller& poller, HostLink& host) : poller_(poller), host_(host) {}

    /// If the stream is abandoned, a helper that is `disposable` is killed. Any other ends when it next needs the host,
    /// and so can tidy up.
    void add(StreamId stream, Helper helper, bool disposable);

    /// Throws `upstream_error` if nothing listens.
    void connect(StreamId stream, std::uint16_t port);

    void input(StreamId stream, std::string_view bytes);
    void pump(StreamId stream);
    void abandon(StreamId stream);
    void abandon_all();

private:
    struct Bridge {
        Helper peer;  ///< A connection has no process.
        bool disposable = false;
        ScopeExit watch;
        std::deque<std::string> input;  ///< Each as a helper's message.
        std::int64_t owed = 0;
        bool input_ended = false;
        bool input_refused = false;
        bool output_ended = false;
    };

    void write(StreamId stream, Bridge& bridge);
    bool read_messages(StreamId stream, const Bridge& bridge);
    bool read_bytes(StreamId stream, Bridge& bridge);

    Poller& poller_;
    HostLink& host_;
    std::map<StreamId, Bridge> bridges_;
    std::string buffer_;
};

}  // namespace berth::guest
