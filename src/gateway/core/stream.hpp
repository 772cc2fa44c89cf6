// A TCP connection with buffers, which may turn into TLS.
//
// One task may read while another writes. Its owner keeps it until both have returned, which `abort` makes them do.
#pragma once

#include <openssl/types.h>

#include "base/async/async.hpp"
#include "base/fs/fd.hpp"
#include "model/network/address.hpp"

namespace berth::gateway {

/// How long a stream that is in use may be silent, or refuse to take more.
constexpr auto long_silence = 24h;

/// After this long without more bytes, a message counts as complete.
constexpr Millis message_gap = 10ms;

struct FreeSsl {
    void operator()(SSL* ssl) const;
};
using Ssl = std::unique_ptr<SSL, FreeSsl>;

class Stream;

/// Enforces the deadlines of all streams with one timer, which is cheaper than a timer for each wait.
class Watchdog {
public:
    explicit Watchdog(Executor executor) : executor_(std::move(executor)) {}
    Task<> run();

private:
    friend class Stream;

    Executor executor_;
    std::list<Stream*> streams_;
    Signal added_;
};

/// Its calls throw `service_unavailable` when the connection fails, is aborted or passes a deadline.
class Stream {
public:
    Stream(Watchdog& watchdog, Fd socket);
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream();

    Task<> connect(SocketAddress to, Deadline deadline);

    /// Input that has not been consumed is the handshake's start.
    Task<> start_tls(Ssl ssl, Deadline deadline);
    SSL* tls() const;

    /// Valid until the next `fill`. The reader takes what it uses off the front.
    std::string_view& input() { return input_; }

    /// Adds to the input. False at the end of the stream.
    Task<bool> fill(Deadline deadline);

    /// Whether there is input, an end or an error to read.
    bool readable() const;

    /// Waits until this stream or `other` has more. Unlike `fill`, the deadline harms nothing, and
    /// input that has been read already does not count. False at the deadline.
    Task<bool> wait_readable(Deadline deadline, Stream* other = nullptr);

    /// `readable`, by the deadline.
    Task<bool> has_more(Deadline deadline);

    /// Throws away what comes, even after `interrupt`. False at the end of the stream.
    Task<bool> discard(Deadline deadline);

    /// Makes a `fill` that is waiting throw. Nothing may be writing.
    void interrupt();

    std::string& output() { return output_; }
    void write(std::string_view bytes);

    /// Returns once the kernel has all the output.
    Task<> flush();
    bool is_writing() const { return write_by_ != never; }

    /// Flushes, and closes this direction.
    Task<> finish();

    /// Resets the connection, so that its peer cannot take it for complete.
    void abort(const std::string& why);
    void throw_if_aborted() const;

    /// `handler` is told, within a few seconds, if the peer goes away while nobody is reading.
    void on_hang_up(std::function<void()> handler) { on_hang_up_ = std::move(handler); }

    /// Adds the bytes that pass, either way, to `total`.
    void count_in(std::int64_t& total) { total_ = &total; }

    /// Holds on to something for as long as the stream lives.
    void keep(ScopeExit resource) { kept_.push_back(std::move(resource)); }

private:
    friend class Watchdog;
    struct State;

    void check(Deadline now);
    std::size_t decrypt();
    void encrypt(std::string_view bytes);
    [[noreturn]] void fail(const std::string& why);

    Watchdog& watchdog_;
    std::unique_ptr<State> state_;
    std::list<Stream*>::iterator position_;
    std::string_view input_;
    std::string output_;
    Deadline read_by_ = never;
    Deadline write_by_ = never;
    std::optional<std::string> aborted_;
    std::function<void()> on_hang_up_;
    int quiet_checks_ = 0;
    std::int64_t* total_ = nullptr;
    std::vector<ScopeExit> kept_;
};

/// Copies bytes both ways until both ends have closed. If either fails, both are reset. `filter`, if any, rewrites what
/// goes to the guest, and gets an empty piece after each message and at the end.
Task<> relay(Stream& guest, Stream& upstream, std::function<std::string(std::string_view)> filter = nullptr);

}  // namespace berth::gateway
