#include "gateway/http2_connection.hpp"

#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <deque>

#include "base/files.hpp"
#include "base/text.hpp"

namespace berth::gateway {
namespace {

constexpr std::uint32_t max_streams = 100;
constexpr std::uint32_t stream_window = mib;
constexpr std::int32_t connection_window = 16 * mib;
constexpr std::size_t max_buffered = 128 * mib;
constexpr std::size_t max_heads = 16;
constexpr std::size_t write_size = 128 * kib;

/// A guest may reset 1000 streams at once, and 100 each second from then on.
constexpr auto reset_cost = 10ms;
constexpr auto reset_burst = 1000 * reset_cost;

std::string_view text_of(const std::uint8_t* data, std::size_t size) {
    return {reinterpret_cast<const char*>(data), size};
}

/// It refers to `fields`. nghttp2 copies them, and puts the names in lower case.
std::vector<nghttp2_nv> pairs_of(Fields& fields) {
    std::vector<nghttp2_nv> pairs;
    pairs.reserve(fields.size());
    for (auto& [name, value] : fields) {
        pairs.push_back({reinterpret_cast<std::uint8_t*>(name.data()), reinterpret_cast<std::uint8_t*>(value.data()),
                         name.size(), value.size(), NGHTTP2_NV_FLAG_NONE});
    }
    return pairs;
}

}  // namespace

class Http2Connection::Request final : public Exchange {
public:
    Request(std::shared_ptr<Http2Connection> connection, std::int32_t id) : owner_(std::move(connection)), id_(id) {
        ++owner_->open_exchanges_;
        if (id_ != 0) owner_->requests_[id_] = this;
    }

    ~Request() override {
        reset(sent_end_ && serves() ? NGHTTP2_NO_ERROR : NGHTTP2_CANCEL);
        owner_->buffered_ -= input_.size() + passing_;
        owner_->requests_.erase(id_);
        --owner_->open_exchanges_;
    }

    std::optional<Head> take_head() override {
        if (serves() || heads_.empty()) throw_if_failed();
        if (heads_.empty()) return std::nullopt;
        Head head = std::move(heads_.front());
        heads_.pop_front();
        return head;
    }

    std::optional<std::string_view> take_body() override {
        // A response that came whole stays good, whatever happens to its stream afterwards.
        if (serves() || !received_end_) throw_if_failed();
        if (input_.empty()) return received_end_ ? std::optional(std::string_view()) : std::nullopt;
        taken_ = std::exchange(input_, {});
        passing_ += taken_.size();
        return taken_;
    }

    Fields take_trailers() override { return std::exchange(trailers_in_, {}); }

    Task<> more(Deadline deadline) override {
        if (has_input()) co_return;
        throw_if_failed();
        if (co_await readable_.wait(deadline)) co_return;
        // A head that has begun holds up the whole connection.
        if (in_body_) co_return abort("timed out");
        owner_->close("timed out");
    }

    Task<bool> has_more(Deadline deadline) override {
        co_return has_input() || closed_ || co_await readable_.wait(deadline);
    }

    void stop_reading() override {
        stopped_ = true;
        readable_.notify_all();
    }

    void put_head(const Head& head) override {
        throw_if_closed();
        Fields fields{{":status", std::to_string(head.status)}};
        if (!serves()) {
            fields = {{":method", head.method},
                      {":scheme", "https"},
                      {":authority", head.authority.value_or("")},
                      {":path", head.target}};
        }
        fields.insert(fields.end(), head.fields.begin(), head.fields.end());
        if (head.length) fields.push_back({"content-length", std::to_string(*head.length)});
        const std::vector<nghttp2_nv> pairs = pairs_of(fields);
        const nghttp2_data_provider provider{{}, provide};
        const nghttp2_data_provider* body = head.has_body ? &provider : nullptr;
        nghttp2_session* session = owner_->session_;
        int result = 0;
        if (!serves()) {
            result = id_ = nghttp2_submit_request(session, nullptr, pairs.data(), pairs.size(), body, nullptr);
            if (id_ > 0) owner_->requests_[id_] = this;
        } else if (head.status < 200) {
            result =
                nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, id_, nullptr, pairs.data(), pairs.size(), nullptr);
        } else {
            result = nghttp2_submit_response(session, id_, pairs.data(), pairs.size(), body);
        }
        if (result < 0) throw Error(Code::service_unavailable, nghttp2_strerror(result));
        ++heads_unsent_;
    }

    void put_body(std::string_view bytes) override { output_ += bytes; }

    void put_end(Fields trailers) override {
        trailers_out_ = std::move(trailers);
        put_end_ = true;
    }

    Task<> flush() override {
        nghttp2_session_resume_data(owner_->session_, id_);
        owner_->has_output_.notify_all();
        while (heads_unsent_ > 0 || !output_.empty() || (put_end_ && !sent_end_)) {
            throw_if_closed();
            if (!co_await drained_.wait(after(long_silence))) abort("timed out");
        }
    }

    bool is_sent() const override { return sent_end_; }
    void check() const override { throw_if_closed(); }

    void abort(const std::string& why) override {
        reset(serves() ? NGHTTP2_INTERNAL_ERROR : NGHTTP2_CANCEL);
        end(why);
    }

    bool declined() const override { return declined_; }

    void decline(const std::string& why) override {
        reset(NGHTTP2_REFUSED_STREAM);
        end(why);
    }

    void on_abandon(std::function<void()> handler) override { on_abandon_ = std::move(handler); }
    Stream* upgradable() override { return nullptr; }

    // What the connection calls.

    /// False if the head is too large.
    bool add_field(std::string_view name, std::string_view value) {
        head_bytes_ += name.size() + value.size() + 32;
        Fields& fields = in_body_ ? trailers_in_ : head_.fields;
        if (name == ":method") {
            head_.method = value;
        } else if (name == ":path") {
            head_.target = value;
        } else if (name == ":authority") {
            head_.authority = value;
        } else if (name == ":status") {
            head_.status = static_cast<int>(parse_integer(value).value_or(0));
        } else if (name == "content-length" && !in_body_) {
            head_.length = parse_integer(value).value_or(0);
        } else if (name == "cookie" && find_field(fields, name) != nullptr) {
            // HTTP/1 takes them in one header.
            std::ranges::find_if(fields, [&](const Field& field) { return is_named(field.name, name); })
                ->value.append("; ")
                .append(value);
        } else if (!name.starts_with(':')) {
            fields.push_back({std::string(name), std::string(value)});
        }
        return head_bytes_ <= max_head_bytes && fields.size() <= max_fields && heads_.size() < max_heads;
    }

    void add_data(std::string_view bytes) {
        if (closed_) return;
        if (owner_->buffered_ > max_buffered) return abort("the gateway holds too much unread data");
        input_ += bytes;
        owner_->buffered_ += bytes.size();
        readable_.notify_all();
    }

    void received(const nghttp2_frame_hd& frame) {
        if (closed_) return;
        received_end_ = (frame.flags & NGHTTP2_FLAG_END_STREAM) != 0;
        if (frame.type == NGHTTP2_HEADERS && !in_body_) {
            in_body_ = serves() || head_.status >= 200;
            head_.has_body = in_body_ && !received_end_;
            heads_.push_back(std::exchange(head_, {}));
            head_bytes_ = 0;
        }
        readable_.notify_all();
    }

    void sent(const nghttp2_frame_hd& frame) {
        if (frame.type == NGHTTP2_HEADERS) --heads_unsent_;
        sent_end_ = (frame.flags & NGHTTP2_FLAG_END_STREAM) != 0;
        drained_.notify_all();
    }

    void note_declined() { declined_ = !serves() && !in_body_; }

    /// The stream is over, well or badly. With `malformed`, the peer broke the protocol.
    void end(const std::string& why, bool malformed = false) {
        if (closed_) return;
        closed_ = why;
        malformed_ = malformed;
        readable_.notify_all();
        drained_.notify_all();
        if (on_abandon_ && !sent_end_) std::exchange(on_abandon_, nullptr)();
    }

private:
    bool serves() const { return static_cast<bool>(owner_->on_request_); }

    /// Whoever asks has passed on what it took, so only now is there room for more.
    bool has_input() {
        if (passing_ != 0) {
            nghttp2_session_consume_stream(owner_->session_, id_, passing_);
            owner_->buffered_ -= std::exchange(passing_, 0);
            owner_->has_output_.notify_all();
            std::string().swap(taken_);
        }
        return !heads_.empty() || !input_.empty() || received_end_;
    }

    void reset(std::uint32_t code) {
        if (id_ <= 0 || closed_) return;
        nghttp2_submit_rst_stream(owner_->session_, NGHTTP2_FLAG_NONE, id_, code);
        owner_->has_output_.notify_all();
    }

    void throw_if_closed() const {
        if (closed_ && malformed_) throw Refusal(serves() ? 400 : 502, "protocol", *closed_);
        if (const auto& why = closed_ ? closed_ : owner_->closed_) throw Error(Code::service_unavailable, *why);
    }

    void throw_if_failed() const {
        throw_if_closed();
        if (stopped_) throw Error(Code::service_unavailable, "the response is complete");
    }

    static ssize_t provide(nghttp2_session* session, std::int32_t id, std::uint8_t* buffer, std::size_t room,
                           std::uint32_t* flags, nghttp2_data_source* /*source*/, void* connection) {
        Request* self = static_cast<Http2Connection*>(connection)->find(id);
        if (self == nullptr || self->closed_) return NGHTTP2_ERR_DEFERRED;
        const std::size_t count = self->output_.copy(reinterpret_cast<char*>(buffer), room, self->output_sent_);
        self->output_sent_ += count;
        if (self->output_sent_ < self->output_.size()) return static_cast<ssize_t>(count);
        self->output_.clear();
        self->output_sent_ = 0;
        if (!self->put_end_)
            return count == 0 ? static_cast<ssize_t>(NGHTTP2_ERR_DEFERRED) : static_cast<ssize_t>(count);

        *flags |= NGHTTP2_DATA_FLAG_EOF;
        if (!self->trailers_out_.empty()) {
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
            const std::vector<nghttp2_nv> pairs = pairs_of(self->trailers_out_);
            if (nghttp2_submit_trailer(session, id, pairs.data(), pairs.size()) != 0)
                return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
        }
        return static_cast<ssize_t>(count);
    }

    std::shared_ptr<Http2Connection> owner_;
    std::int32_t id_;

    Head head_;
    std::size_t head_bytes_ = 0;
    std::deque<Head> heads_;
    std::string input_;
    std::string taken_;
    std::size_t passing_ = 0;
    Fields trailers_in_;
    bool in_body_ = false;
    bool received_end_ = false;
    bool stopped_ = false;
    Signal readable_;

    int heads_unsent_ = 0;
    std::string output_;
    std::size_t output_sent_ = 0;
    Fields trailers_out_;
    bool put_end_ = false;
    bool sent_end_ = false;
    Signal drained_;

    std::optional<std::string> closed_;
    bool malformed_ = false;
    bool declined_ = false;
    std::function<void()> on_abandon_;
};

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
    std::vector<Task<>> directions;
    directions.push_back(receive());
    directions.push_back(transmit());
    co_await all_of(std::move(directions));
    co_return abuse_;
}

}  // namespace berth::gateway
