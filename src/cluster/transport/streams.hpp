// The streams to guests that one replica has open on this worker.
#pragma once

#include "base/fs/files.hpp"
#include "channel/stream.hpp"

namespace berth::cluster {

/// `open` returns a number, which the others take. `close` is a notice.
namespace stream_calls {
constexpr const char* open = "open";
constexpr const char* pull = "pull";
constexpr const char* push = "push";
constexpr const char* close = "close";
}  // namespace stream_calls

struct Push {
    std::int64_t stream = 0;
    bool ends = false;
};
BERTH_RECORD(Push, stream, ends)

/// About the most bytes that one `pull` or `push` carries.
constexpr std::size_t stream_batch = 256 * kib;

class Streams {
public:
    std::int64_t add(std::unique_ptr<channel::Stream> stream);
    void close(std::int64_t number) { open_.erase(number); }
    void close_all() { open_.clear(); }

    /// Waits for a frame, and returns it with those that are ready behind it.
    Task<std::string> pull(std::int64_t number);

    /// False if the guest has closed the stream.
    Task<bool> push(Push request, std::string bytes);

private:
    std::shared_ptr<channel::Stream> find(std::int64_t number) const;

    std::map<std::int64_t, std::shared_ptr<channel::Stream>> open_;
    std::int64_t last_ = 0;
};

}  // namespace berth::cluster
