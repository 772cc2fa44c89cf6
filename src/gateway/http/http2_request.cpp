#include "gateway/http/http2_request.hpp"

#include <algorithm>

#include "base/fs/files.hpp"
#include "base/text.hpp"

namespace berth::gateway {
namespace {

constexpr std::size_t max_buffered = 128 * mib;
constexpr std::size_t max_heads = 16;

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

Http2Connection::Request::Request(std::shared_ptr<Http2Connection> connection, std::int32_t id)
    : owner_(std::move(connection)), id_(id) {
    ++owner_->open_exchanges_;
    if (id_ != 0) owner_->requests_[id_] = this;
}

Http2Connection::Request::~Request() {
    reset(sent_end_ && serves() ? NGHTTP2_NO_ERROR : NGHTTP2_CANCEL);
    owner_->buffered_ -= input_.size() + passing_;
    owner_->requests_.erase(id_);
    --owner_->open_exchanges_;
}

std::optional<Head> Http2Connection::Request::take_head() {
    if (serves() || heads_.empty()) throw_if_failed();
    if (heads_.empty()) return std::nullopt;
    Head head = std::move(heads_.front());
    heads_.pop_front();
    return head;
}

std::optional<std::string_view> Http2Connection::Request::take_body() {
    // A response that came whole stays good, whatever happens to its stream afterwards.
    if (serves() || !received_end_) throw_if_failed();
    if (input_.empty()) return received_end_ ? std::optional(std::string_view()) : std::nullopt;
    taken_ = std::exchange(input_, {});
    passing_ += taken_.size();
    return taken_;
}

Task<> Http2Connection::Request::more(Deadline deadline) {
    if (has_input()) co_return;
    throw_if_failed();
    if (co_await readable_.wait(deadline)) co_return;
    // A head that has begun holds up the whole connection.
    if (in_body_) co_return abort("timed out");
    owner_->close("timed out");
}

Task<bool> Http2Connection::Request::has_more(Deadline deadline) {
    co_return has_input() || closed_ || co_await readable_.wait(deadline);
}

void Http2Connection::Request::stop_reading() {
    stopped_ = true;
    readable_.notify_all();
}

void Http2Connection::Request::put_head(const Head& head) {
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
        result = nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, id_, nullptr, pairs.data(), pairs.size(), nullptr);
    } else {
        result = nghttp2_submit_response(session, id_, pairs.data(), pairs.size(), body);
    }
    if (result < 0) throw Error(Code::service_unavailable, nghttp2_strerror(result));
    ++heads_unsent_;
}

void Http2Connection::Request::put_end(Fields trailers) {
    trailers_out_ = std::move(trailers);
    put_end_ = true;
}

Task<> Http2Connection::Request::flush() {
    nghttp2_session_resume_data(owner_->session_, id_);
    owner_->has_output_.notify_all();
    while (heads_unsent_ > 0 || !output_.empty() || (put_end_ && !sent_end_)) {
        throw_if_closed();
        if (!co_await drained_.wait(after(long_silence))) abort("timed out");
    }
}

void Http2Connection::Request::abort(const std::string& why) {
    reset(serves() ? NGHTTP2_INTERNAL_ERROR : NGHTTP2_CANCEL);
    end(why);
}

void Http2Connection::Request::decline(const std::string& why) {
    reset(NGHTTP2_REFUSED_STREAM);
    end(why);
}

bool Http2Connection::Request::add_field(std::string_view name, std::string_view value) {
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

void Http2Connection::Request::add_data(std::string_view bytes) {
    if (closed_) return;
    if (owner_->buffered_ > max_buffered) return abort("the gateway holds too much unread data");
    input_ += bytes;
    owner_->buffered_ += bytes.size();
    readable_.notify_all();
}

void Http2Connection::Request::received(const nghttp2_frame_hd& frame) {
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

void Http2Connection::Request::sent(const nghttp2_frame_hd& frame) {
    if (frame.type == NGHTTP2_HEADERS) --heads_unsent_;
    sent_end_ = (frame.flags & NGHTTP2_FLAG_END_STREAM) != 0;
    drained_.notify_all();
}

void Http2Connection::Request::end(const std::string& why, bool malformed) {
    if (closed_) return;
    closed_ = why;
    malformed_ = malformed;
    readable_.notify_all();
    drained_.notify_all();
    if (on_abandon_ && !sent_end_) std::exchange(on_abandon_, nullptr)();
}

bool Http2Connection::Request::has_input() {
    if (passing_ != 0) {
        nghttp2_session_consume_stream(owner_->session_, id_, passing_);
        owner_->buffered_ -= std::exchange(passing_, 0);
        owner_->has_output_.notify_all();
        std::string().swap(taken_);
    }
    return !heads_.empty() || !input_.empty() || received_end_;
}

void Http2Connection::Request::reset(std::uint32_t code) {
    if (id_ <= 0 || closed_) return;
    nghttp2_submit_rst_stream(owner_->session_, NGHTTP2_FLAG_NONE, id_, code);
    owner_->has_output_.notify_all();
}

void Http2Connection::Request::throw_if_closed() const {
    if (closed_ && malformed_) throw Refusal(serves() ? 400 : 502, "protocol", *closed_);
    if (const auto& why = closed_ ? closed_ : owner_->closed_) throw Error(Code::service_unavailable, *why);
}

void Http2Connection::Request::throw_if_failed() const {
    throw_if_closed();
    if (stopped_) throw Error(Code::service_unavailable, "the response is complete");
}

ssize_t Http2Connection::Request::provide(nghttp2_session* session, std::int32_t id, std::uint8_t* buffer,
                                          std::size_t room, std::uint32_t* flags, nghttp2_data_source* /*source*/,
                                          void* connection) {
    Request* self = static_cast<Http2Connection*>(connection)->find(id);
    if (self == nullptr || self->closed_) return NGHTTP2_ERR_DEFERRED;
    const std::size_t count = self->output_.copy(reinterpret_cast<char*>(buffer), room, self->output_sent_);
    self->output_sent_ += count;
    if (self->output_sent_ < self->output_.size()) return static_cast<ssize_t>(count);
    self->output_.clear();
    self->output_sent_ = 0;
    if (!self->put_end_) return count == 0 ? static_cast<ssize_t>(NGHTTP2_ERR_DEFERRED) : static_cast<ssize_t>(count);

    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (!self->trailers_out_.empty()) {
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        const std::vector<nghttp2_nv> pairs = pairs_of(self->trailers_out_);
        if (nghttp2_submit_trailer(session, id, pairs.data(), pairs.size()) != 0)
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    return static_cast<ssize_t>(count);
}

}  // namespace berth::gateway
