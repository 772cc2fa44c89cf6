#include "gateway/http/http2_connection.hpp"

#include <nghttp2/nghttp2.h>

#include <algorithm>

#include "base/fs/files.hpp"
#include "base/text.hpp"
#include "gateway/http/http2_request.hpp"

namespace berth::gateway {
namespace {

constexpr std::uint32_t max_streams = 100;
constexpr std::uint32_t stream_window = mib;
constexpr std::int32_t connection_window = 16 * mib;
constexpr std::size_t write_size = 128 * kib;

/// A guest may reset 1000 streams at once, and 100 each second from then on.
constexpr auto reset_cost = 10ms;
constexpr auto reset_burst = 1000 * reset_cost;

std::string_view text_of(const std::uint8_t* data, std::size_t size) {
    return {reinterpret_cast<const char*>(data), size};
}

}  // namespace

struct Http2Connection::Callbacks {
    static Http2Connection& self(void* connection) { return *static_cast<Http2Connection*>(connection); }
    static bool has_message(const nghttp2_frame* frame) {
        return frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
    }

    static int end(void* connection, std::int32_t id, const std::string& why, bool malformed) {
        if (Request* request = self(connection).find(id)) request->end(why, malformed);
        return 0;
    }

    static int begin_headers(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* connection) {
        if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
            self(connection).begin_request(frame->hd.stream_id);
        return 0;
    }

    static int header(nghttp2_session* /*session*/, const nghttp2_frame* frame, const std::uint8_t* name,
                      std::size_t name_size, const std::uint8_t* value, std::size_t value_size, std::uint8_t /*flags*/,
                      void* connection) {
        Request* request = self(connection).find(frame->hd.stream_id);
        if (request == nullptr || request->add_field(text_of(name, name_size), trim(text_of(value, value_size))))
            return 0;
        self(connection).abuse_ = "the headers exceed 64 KiB";
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    }

    static int invalid_header(nghttp2_session* /*session*/, const nghttp2_frame* frame, const std::uint8_t* /*name*/,
                              std::size_t /*name_size*/, const std::uint8_t* /*value*/, std::size_t /*value_size*/,
                              std::uint8_t /*flags*/, void* connection) {
        end(connection, frame->hd.stream_id, "an HTTP/2 header has a character that is not allowed", true);
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }

    static int invalid_frame(nghttp2_session* /*session*/, const nghttp2_frame* frame, int error, void* connection) {
        return end(connection, frame->hd.stream_id, std::string("HTTP/2: ") + nghttp2_strerror(error), true);
    }

    static int data(nghttp2_session* session, std::uint8_t /*flags*/, std::int32_t id, const std::uint8_t* bytes,
                    std::size_t size, void* connection) {
        nghttp2_session_consume_connection(session, size);
        if (Request* request = self(connection).find(id)) request->add_data(text_of(bytes, size));
        return 0;
    }

    static int received(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* connection) {
        Request* request = self(connection).find(frame->hd.stream_id);
        if (request != nullptr && has_message(frame)) request->received(frame->hd);
        if (frame->hd.type != NGHTTP2_RST_STREAM) return 0;
        if (request != nullptr && frame->rst_stream.error_code == NGHTTP2_REFUSED_STREAM) request->note_declined();
        self(connection).count_reset();
        return end(connection, frame->hd.stream_id, "the stream was reset", false);
    }

    static int sent(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* connection) {
        Request* request = self(connection).find(frame->hd.stream_id);
        if (request != nullptr && has_message(frame)) request->sent(frame->hd);
        return 0;
    }

    static int not_sent(nghttp2_session* /*session*/, const nghttp2_frame* frame, int error, void* connection) {
        Request* request = self(connection).find(frame->hd.stream_id);
        if (request != nullptr && error == NGHTTP2_ERR_START_STREAM_NOT_ALLOWED) request->note_declined();
        if (request != nullptr && has_message(frame)) request->abort(nghttp2_strerror(error));
        return 0;
    }

    static int closed(nghttp2_session* /*session*/, std::int32_t id, std::uint32_t code, void* connection) {
        Request* request = self(connection).find(id);
        if (request != nullptr && code == NGHTTP2_REFUSED_STREAM) request->note_declined();
        const bool malformed = code == NGHTTP2_PROTOCOL_ERROR;
        return end(
            connection, id,
            malformed ? "an HTTP/2 message is malformed, or not of the length that it gave" : "the stream was closed",
            malformed);
    }

    static nghttp2_session* make_session(Http2Connection& connection) {
        nghttp2_session_callbacks* callbacks = nullptr;
        nghttp2_option* options = nullptr;
        const ScopeExit free([&] {
            nghttp2_session_callbacks_del(callbacks);
            nghttp2_option_del(options);
        });
        if (nghttp2_session_callbacks_new(&callbacks) != 0 || nghttp2_option_new(&options) != 0) throw std::bad_alloc();
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, begin_headers);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, header);
        nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, invalid_header);
        nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, invalid_frame);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, data);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, received);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, sent);
        nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, not_sent);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, closed);
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_option_set_no_closed_streams(options, 1);
        // Some hosts pad their values, and clients put up with that.
        nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, connection.on_request_ ? 0 : 1);
        nghttp2_option_set_max_send_header_block_length(options, 2 * max_head_bytes);

        nghttp2_session* session = nullptr;
        const auto make = connection.on_request_ ? nghttp2_session_server_new2 : nghttp2_session_client_new2;
        if (make(&session, callbacks, &connection, options) != 0) throw std::bad_alloc();
        return session;
    }
};

Http2Connection::Http2Connection(std::unique_ptr<Stream> stream, std::size_t& buffered, Handler on_request)
    : stream_(std::move(stream)),
      buffered_(buffered),
      on_request_(std::move(on_request)),
      session_(Callbacks::make_session(*this)) {
    const auto settings =
        std::to_array<nghttp2_settings_entry>({{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, max_streams},
                                               {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, stream_window},
                                               {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, max_head_bytes},
                                               {NGHTTP2_SETTINGS_ENABLE_PUSH, 0}});
    nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings.data(), settings.size() - (on_request_ ? 1 : 0));
    nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, connection_window);
}

Http2Connection::~Http2Connection() { nghttp2_session_del(session_); }

Http2Connection::Request* Http2Connection::find(std::int32_t id) const {
    const auto found = requests_.find(id);
    return found == requests_.end() ? nullptr : found->second;
}

void Http2Connection::begin_request(std::int32_t id) {
    // A stream that was reset counts until its work has stopped, so resetting buys a guest nothing.
    if (open_exchanges_ < 2 * max_streams) return on_request_(std::make_unique<Request>(shared_from_this(), id));
    nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, id, NGHTTP2_REFUSED_STREAM);
}

void Http2Connection::count_reset() {
    const Deadline time = Clock::now();
    resets_until_ = std::max(resets_until_, time - reset_burst) + reset_cost;
    if (on_request_ && resets_until_ > time) abuse_ = "too many HTTP/2 streams were reset";
}

bool Http2Connection::accepts_requests() const {
    return !closed_ && nghttp2_session_check_request_allowed(session_) != 0;
}

std::unique_ptr<Exchange> Http2Connection::open() { return std::make_unique<Request>(shared_from_this(), 0); }

void Http2Connection::close(const std::string& why) {
    if (closed_) return;
    closed_ = why;
    stream_->abort(why);
    has_output_.notify_all();
    for (const auto& [id, request] : requests_) request->end(why);
}

Task<> Http2Connection::receive() {
    try {
        do {
            const std::string_view bytes = std::exchange(stream_->input(), {});
            const ssize_t result =
                nghttp2_session_mem_recv(session_, reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
            if (result < 0 && !abuse_) abuse_ = std::string("HTTP/2: ") + nghttp2_strerror(static_cast<int>(result));
            has_output_.notify_all();
        } while (!abuse_ && co_await stream_->fill(never));
        close(abuse_.value_or("the connection closed early"));
    } catch (const std::exception& error) {
        close(error.what());
    }
}

Task<> Http2Connection::transmit() {
    try {
        while (!closed_) {
            const std::uint8_t* bytes = nullptr;
            ssize_t size = 0;
            while (stream_->output().size() < write_size && (size = nghttp2_session_mem_send(session_, &bytes)) > 0)
                stream_->output() += text_of(bytes, size);
            if (size < 0) break;
            if (!stream_->output().empty()) {
                co_await stream_->flush();
            } else if (nghttp2_session_want_read(session_) == 0 && nghttp2_session_want_write(session_) == 0) {
                // What was sent last, such as a GOAWAY, must arrive before the reset does.
                co_await stream_->finish();
                co_await has_output_.wait_until([this] { return closed_.has_value(); }, after(head_time));
                break;
            } else if (!co_await has_output_.wait(after(idle_time)) && !busy()) {
                nghttp2_session_terminate_session(session_, NGHTTP2_NO_ERROR);
            }
        }
        close("the connection closed early");
    } catch (const std::exception& error) {
        close(error.what());
    }
}

Task<std::optional<std::string>> Http2Connection::run() {
    co_await both(receive(), transmit());
    co_return abuse_;
}

}  // namespace berth::gateway
