#include "gateway/core/stream.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/crypto/openssl.hpp"
#include "base/fs/files.hpp"

namespace berth::gateway {
namespace {

namespace asio = boost::asio;
using Socket = asio::ip::tcp::socket;
using ErrorCode = boost::system::error_code;

constexpr auto check_interval = 250ms;

/// A peer that has closed its side may be waiting for the reply, or may be gone. It gets this long between bytes.
constexpr int half_closed_checks = 30s / check_interval;

constexpr std::size_t least_room = 4 * kib;
constexpr std::size_t most_room = 128 * kib;
constexpr std::size_t record_size = 16 * kib;

/// Grows while reads fill it and shrinks when they do not, so that an idle connection costs little.
class Buffer {
public:
    /// Moves `unread` to the front, and returns the room after it.
    std::span<char> prepare(std::string_view& unread, std::size_t at_least = 0) {
        const std::size_t size = unread.size() + std::max(room_, at_least);
        if (size > bytes_.size() || size * 8 < bytes_.size()) {
            std::string resized(unread);
            resized.resize(size);
            bytes_ = std::move(resized);
        } else if (!unread.empty()) {
            std::memmove(bytes_.data(), unread.data(), unread.size());
        }
        unread = {bytes_.data(), unread.size()};
        return std::span(bytes_).subspan(unread.size());
    }

    void commit(std::string_view& unread, std::size_t count) {
        unread = {bytes_.data(), unread.size() + count};
        room_ = std::clamp(count >= room_ ? room_ * 2 : room_ - (room_ / 16), least_room, most_room);
    }

private:
    std::string bytes_;
    std::size_t room_ = least_room;
};

/// What OpenSSL reads from and writes to.
struct Ciphertext {
    std::string_view input;
    std::string output;
};

const BIO_METHOD* ciphertext_method() {
    static const BIO_METHOD* const method = [] {
        BIO_METHOD* made = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "stream");
        BIO_meth_set_read(made, [](BIO* bio, char* data, int size) {
            std::string_view& input = static_cast<Ciphertext*>(BIO_get_data(bio))->input;
            const std::size_t count = input.copy(data, size);
            input.remove_prefix(count);
            BIO_clear_retry_flags(bio);
            if (count == 0) BIO_set_retry_read(bio);
            return count == 0 ? -1 : static_cast<int>(count);
        });
        BIO_meth_set_write(made, [](BIO* bio, const char* data, int size) {
            static_cast<Ciphertext*>(BIO_get_data(bio))->output.append(data, size);
            return size;
        });
        BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
        return made;
    }();
    return method;
}

int poll_now(int socket, short events) {
    pollfd request{socket, events, 0};
    return ::poll(&request, 1, 0) > 0 ? request.revents : 0;
}

Task<> pump(Stream& from, Stream& to, const std::function<std::string(std::string_view)>* filter) {
    try {
        do {
            const std::string_view bytes = std::exchange(from.input(), {});
            if (bytes.empty()) continue;
            to.write(filter != nullptr ? std::string_view((*filter)(bytes)) : bytes);
            co_await to.flush();
            if (filter == nullptr || co_await from.has_more(after(message_gap))) continue;
            to.write((*filter)({}));
            co_await to.flush();
        } while (co_await from.fill(never));
        if (filter != nullptr) to.write((*filter)({}));
        co_await to.finish();
    } catch (const std::exception& error) {
        from.abort(error.what());
        to.abort(error.what());
    }
}

}  // namespace

void FreeSsl::operator()(SSL* ssl) const { SSL_free(ssl); }

Task<> Watchdog::run() {
    for (;;) {
        co_await added_.wait_until([this] { return !streams_.empty(); }, never);
        co_await sleep_for(check_interval);
        const Deadline time = Clock::now();
        for (Stream* stream : streams_) stream->check(time);
    }
}

struct Stream::State {
    Socket socket;
    Buffer plain;
    Buffer received;
    Ciphertext ciphertext;
    std::string sending;
    Ssl ssl;
    bool ended = false;

    auto receive(Buffer& buffer, std::string_view& unread, ErrorCode& error) {
        const std::span<char> room = buffer.prepare(unread);
        return socket.async_read_some(asio::buffer(room.data(), room.size()),
                                      asio::redirect_error(asio::use_awaitable, error));
    }
};

Stream::Stream(Watchdog& watchdog, Fd socket)
    : watchdog_(watchdog), state_(std::make_unique<State>(Socket(watchdog.executor_))) {
    // The probes find a peer that has vanished, which a long silence does not show.
    for (const auto& [level, name, value] : {std::tuple<int, int, int>{IPPROTO_TCP, TCP_NODELAY, 1},
                                             {SOL_SOCKET, SO_KEEPALIVE, 1},
                                             {IPPROTO_TCP, TCP_KEEPIDLE, 300}}) {
        ::setsockopt(socket.get(), level, name, &value, sizeof value);
    }
    state_->socket.assign(asio::ip::tcp::v4(), socket.get());
    socket.release();
    position_ = watchdog_.streams_.insert(watchdog_.streams_.end(), this);
    watchdog_.added_.notify_all();
}

Stream::~Stream() { watchdog_.streams_.erase(position_); }

SSL* Stream::tls() const { return state_->ssl.get(); }

void Stream::check(Deadline now) {
    if (now > std::min(read_by_, write_by_)) abort("timed out");
    if (!on_hang_up_ || ++quiet_checks_ % 4 != 0) return;
    const int events = aborted_ ? POLLERR : poll_now(state_->socket.native_handle(), POLLRDHUP);
    if ((events & POLLERR) != 0 || (events != 0 && quiet_checks_ >= half_closed_checks))
        std::exchange(on_hang_up_, nullptr)();
}

void Stream::abort(const std::string& why) {
    if (aborted_) return;
    aborted_ = why;
    ErrorCode ignored;
    std::ignore = state_->socket.set_option(Socket::linger(true, 0), ignored);
    std::ignore = state_->socket.close(ignored);
}

void Stream::throw_if_aborted() const {
    if (aborted_) throw Error(Code::service_unavailable, *aborted_);
}

void Stream::fail(const std::string& why) { throw Error(Code::service_unavailable, aborted_.value_or(why)); }

void Stream::interrupt() {
    ErrorCode ignored;
    std::ignore = state_->socket.cancel(ignored);
    state_->ended = true;
}

Task<> Stream::connect(SocketAddress to, Deadline deadline) {
    write_by_ = deadline;
    ErrorCode error;
    co_await state_->socket.async_connect({asio::ip::address_v4(to.address.v4()), to.port},
                                          asio::redirect_error(asio::use_awaitable, error));
    write_by_ = never;
    if (error || aborted_) fail(error.message());
}

Task<> Stream::start_tls(Ssl ssl, Deadline deadline) {
    State& state = *state_;
    BIO* bio = BIO_new(ciphertext_method());
    openssl::require(bio != nullptr, "start TLS");
    BIO_set_data(bio, &state.ciphertext);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl.get(), bio, bio);
    state.ssl = std::move(ssl);
    std::swap(state.plain, state.received);
    state.ciphertext.input = std::exchange(input_, {});

    read_by_ = deadline;
    for (;;) {
        ERR_clear_error();
        const int status = SSL_get_error(tls(), SSL_do_handshake(tls()));
        const bool failed = status != SSL_ERROR_NONE && status != SSL_ERROR_WANT_READ;
        const std::string why = failed ? openssl::take_error() : "";
        // After a failure this is the alert, which tells the peer why.
        co_await flush();
        if (failed) fail(why);
        if (status == SSL_ERROR_NONE) break;
        ErrorCode error;
        const std::size_t count = co_await state.receive(state.received, state.ciphertext.input, error);
        if (error || aborted_) fail("the connection ended in the TLS handshake");
        state.received.commit(state.ciphertext.input, count);
    }
    read_by_ = never;
}

std::size_t Stream::decrypt() {
    State& state = *state_;
    if (state.ciphertext.input.empty() && SSL_pending(tls()) == 0) return 0;
    const std::span<char> room = state.plain.prepare(input_, state.ciphertext.input.size());
    std::size_t total = 0;
    while (total < room.size() && (!state.ciphertext.input.empty() || SSL_pending(tls()) != 0)) {
        const int count = SSL_read(tls(), room.data() + total, static_cast<int>(room.size() - total));
        if (count > 0) {
            total += count;
            continue;
        }
        const int status = SSL_get_error(tls(), count);
        if (status == SSL_ERROR_WANT_READ) break;
        if (status != SSL_ERROR_ZERO_RETURN) fail("TLS failed: " + openssl::take_error());
        state.ended = true;
        state.ciphertext.input = {};
    }
    if (state.ciphertext.output.size() > mib) fail("the peer asks for more than it reads");
    state.plain.commit(input_, total);
    return total;
}

Task<bool> Stream::fill(Deadline deadline) {
    State& state = *state_;
    for (;;) {
        throw_if_aborted();
        if (state.ssl && decrypt() != 0) co_return true;
        if (state.ended) co_return false;
        Buffer& buffer = state.ssl ? state.received : state.plain;
        std::string_view& unread = state.ssl ? state.ciphertext.input : input_;
        ErrorCode error;
        read_by_ = deadline;
        const std::size_t count = co_await state.receive(buffer, unread, error);
        read_by_ = never;
        state.ended = state.ended || error == asio::error::eof;
        if (aborted_ || (error && error != asio::error::eof)) fail(error.message());
        buffer.commit(unread, count);
        if (total_ != nullptr) *total_ += static_cast<std::int64_t>(count);
        if (!state.ssl) co_return count != 0;
    }
}

bool Stream::readable() const {
    return aborted_ || state_->ended || !input_.empty() || !state_->ciphertext.input.empty() ||
           (tls() != nullptr && SSL_pending(tls()) != 0) || poll_now(state_->socket.native_handle(), POLLIN) != 0;
}

Task<bool> Stream::wait_readable(Deadline deadline, Stream* other) {
    const auto ready = std::make_shared<Signal>();
    for (Stream* stream : {this, other}) {
        if (stream == nullptr) continue;
        if (poll_now(stream->state_->socket.native_handle(), POLLIN) != 0) co_return true;
        stream->state_->socket.async_wait(Socket::wait_read, [ready](ErrorCode) { ready->notify_all(); });
    }
    co_return co_await ready->wait(deadline);
}

Task<bool> Stream::has_more(Deadline deadline) { co_return readable() || co_await wait_readable(deadline); }

Task<bool> Stream::discard(Deadline deadline) {
    input_ = {};
    ErrorCode error;
    read_by_ = deadline;
    const std::size_t count = co_await state_->receive(state_->plain, input_, error);
    state_->plain.commit(input_, count);
    read_by_ = never;
    co_return !error;
}

void Stream::encrypt(std::string_view bytes) {
    if (!bytes.empty() && SSL_write(tls(), bytes.data(), static_cast<int>(bytes.size())) <= 0)
        fail("TLS failed: " + openssl::take_error());
}

void Stream::write(std::string_view bytes) {
    // Whole records are encrypted from where they are, which saves a copy.
    if (tls() != nullptr && bytes.size() >= 2 * record_size) {
        const std::size_t first = record_size - (output_.size() % record_size);
        encrypt(output_.append(bytes.substr(0, first)));
        output_.clear();
        encrypt(bytes.substr(first));
    } else {
        output_ += bytes;
    }
}

Task<> Stream::flush() {
    State& state = *state_;
    throw_if_aborted();
    if (state.ssl) {
        encrypt(output_);
        output_.clear();
    }
    state.sending.clear();
    std::swap(state.sending, state.ssl ? state.ciphertext.output : output_);
    quiet_checks_ = 0;
    if (total_ != nullptr) *total_ += std::ssize(state.sending);
    for (std::string_view rest = state.sending; !rest.empty();) {
        const ssize_t count =
            ::send(state.socket.native_handle(), rest.data(), rest.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
        if (count >= 0) {
            rest.remove_prefix(count);
            continue;
        }
        if (errno != EAGAIN) fail(std::generic_category().message(errno));
        ErrorCode error;
        write_by_ = after(long_silence);
        co_await state.socket.async_wait(Socket::wait_write, asio::redirect_error(asio::use_awaitable, error));
        write_by_ = never;
        if (error || aborted_) fail(error.message());
    }
    if (state.sending.capacity() > 8 * std::max(state.sending.size(), least_room)) std::string().swap(state.sending);
}

Task<> Stream::finish() {
    co_await flush();
    if (tls() != nullptr) {
        SSL_shutdown(tls());
        ERR_clear_error();
        co_await flush();
    }
    ::shutdown(state_->socket.native_handle(), SHUT_WR);
}

Task<> relay(Stream& guest, Stream& upstream, std::function<std::string(std::string_view)> filter) {
    co_await both(pump(guest, upstream, nullptr), pump(upstream, guest, filter ? &filter : nullptr));
}

}  // namespace berth::gateway
