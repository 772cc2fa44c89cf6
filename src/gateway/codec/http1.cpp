#include "gateway/codec/http1.hpp"

#include <array>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <charconv>

#include "base/text.hpp"

namespace berth::gateway {

namespace http = boost::beast::http;

namespace {

constexpr std::size_t max_chunk_line = 4096;

/// Beast reads heads, and only whole ones. Its reading of chunks is lax, and fails on trailers that come in pieces.
template <bool is_request>
class HeadParser final : public http::basic_parser<is_request> {
public:
    HeadParser(std::string_view text, bool bodiless) {
        this->header_limit(2 * max_head_bytes);
        this->body_limit(std::numeric_limits<std::int64_t>::max());
        this->skip(bodiless);
        ErrorCode error;
        const std::size_t used = this->put(boost::asio::const_buffer(text.data(), text.size()), error);
        if (coded_ && head.length) problem_ = "a message cannot have both Content-Length and Transfer-Encoding";
        if (!problem_.empty()) throw malformed(problem_);
        if (error || used != text.size()) throw malformed("the HTTP message is malformed: " + error.message());
        head.has_body = !this->is_done();
    }

    Head head;
    bool version_10 = false;

private:
    using ErrorCode = boost::system::error_code;
    using Text = boost::beast::string_view;

    void on_request_impl(http::verb /*verb*/, Text method, Text target, int version, ErrorCode& /*error*/) override {
        head.method = method;
        head.target = target;
        version_10 = version == 10;
    }

    void on_response_impl(int status, Text reason, int version, ErrorCode& /*error*/) override {
        head.status = status;
        head.reason = reason;
        version_10 = version == 10;
    }

    void on_field_impl(http::field known, Text name, Text value, ErrorCode& /*error*/) override {
        if (head.fields.size() == max_fields) {
            problem_ = "the HTTP message has too many headers";
        } else if (known == http::field::content_length) {
            const std::int64_t length = parse_integer(value).value_or(-1);
            if (length < 0 || (is_request && head.length)) problem_ = "Content-Length must be one number, given once";
            head.length = length;
        } else if (known == http::field::transfer_encoding) {
            if (std::exchange(coded_, true) || version_10 || !is_named(value, "chunked"))
                problem_ = "Transfer-Encoding can only be chunked, given once, in HTTP/1.1";
        } else {
            if (head.fields.empty()) head.fields.reserve(12);
            head.fields.push_back({name, value});
        }
    }

    void on_header_impl(ErrorCode& /*error*/) override {}
    void on_body_init_impl(const boost::optional<std::uint64_t>& /*length*/, ErrorCode& /*error*/) override {}
    std::size_t on_body_impl(Text /*body*/, ErrorCode& /*error*/) override { return 0; }
    void on_chunk_header_impl(std::uint64_t /*size*/, Text /*extensions*/, ErrorCode& /*error*/) override {}
    std::size_t on_chunk_body_impl(std::uint64_t /*rest*/, Text /*body*/, ErrorCode& /*error*/) override { return 0; }
    void on_finish_impl(ErrorCode& /*error*/) override {}

    std::string problem_;
    bool coded_ = false;
};

/// Takes the line that gives a chunk's size. Its extensions are dropped.
std::optional<std::uint64_t> take_chunk_size(std::string_view& input) {
    const std::size_t end = input.substr(0, max_chunk_line).find('\n');
    if (end == std::string_view::npos && input.size() < max_chunk_line) return std::nullopt;
    const std::string_view line = input.substr(0, std::min(end, max_chunk_line));
    std::uint64_t size = 0;
    const auto [last, error] = std::from_chars(line.data(), line.data() + line.size(), size, 16);
    const std::string_view rest = trim(line.substr(last - line.data()));
    if (error != std::errc() || end == std::string_view::npos || line.find('\r') != line.size() - 1 ||
        (!rest.empty() && rest[0] != ';'))
        throw malformed("a chunk's size is malformed");
    input.remove_prefix(end + 1);
    return size;
}

}  // namespace

/// Takes lines up to an empty one, once they are known to mean the same to everyone.
std::optional<std::string_view> Http1Reader::take_lines(std::string_view& input) {
    const std::string_view window = input.substr(0, max_head_bytes);
    for (;;) {
        const std::size_t end = window.find('\n', scanned_);
        if (end == std::string_view::npos) {
            if (window.size() == max_head_bytes) throw Refusal(431, "protocol", "the headers exceed 64 KiB");
            return std::nullopt;
        }
        if (end == scanned_ || window[end - 1] != '\r') throw malformed("a line ends with LF, not CR LF");
        if (window[scanned_] == ' ' || window[scanned_] == '\t') throw malformed("a header is folded over two lines");
        if (end - std::exchange(scanned_, end + 1) == 1) break;
    }
    input.remove_prefix(scanned_);
    return window.substr(0, std::exchange(scanned_, 0));
}

std::optional<Head> Http1Reader::head(std::string_view& input) {
    while (scanned_ == 0 && input.starts_with("\r\n")) input.remove_prefix(2);
    const std::optional<std::string_view> text = take_lines(input);
    if (!text) return std::nullopt;
    const auto begin_body = [this](auto&& parser) {
        keeps_alive_ = parser.keep_alive();
        version_10_ = parser.version_10;
        remaining_ = parser.head.length.value_or(0);
        expects_ = parser.head.length ? Part::sized_body : Part::body_until_close;
        if (parser.chunked()) expects_ = Part::chunk_size;
        if (!parser.head.has_body) expects_ = Part::nothing;
        return std::move(parser.head);
    };
    if (kind_ == Kind::request) return begin_body(HeadParser<true>(*text, false));
    // Beast insists on the space before a reason, even before none.
    constexpr std::size_t status_end = std::string_view("HTTP/1.1 200").size();
    const std::string spaced = text->find('\r') == status_end ? std::string(*text).insert(status_end, " ") : "";
    return begin_body(HeadParser<false>(spaced.empty() ? *text : spaced, kind_ == Kind::response_to_head));
}

std::optional<std::string_view> Http1Reader::body(std::string_view& input) {
    if (expects_ == Part::chunk_end && input.size() >= 2) {
        if (!input.starts_with("\r\n")) throw malformed("a chunk is longer than its size");
        input.remove_prefix(2);
        expects_ = Part::chunk_size;
    }
    if (const auto size = expects_ == Part::chunk_size ? take_chunk_size(input) : std::nullopt) {
        remaining_ = *size;
        expects_ = *size == 0 ? Part::trailers : Part::chunk;
    }
    if (const auto text = expects_ == Part::trailers ? take_lines(input) : std::nullopt) {
        if (text->size() > 2)
            trailers_ = HeadParser<false>(std::string("HTTP/1.1 200 \r\n").append(*text), true).head.fields;
        expects_ = Part::nothing;
    }
    if (done()) return std::string_view();
    if (input.empty()) return std::nullopt;
    if (expects_ == Part::body_until_close) return std::exchange(input, {});
    if (expects_ != Part::chunk && expects_ != Part::sized_body) return std::nullopt;

    const std::string_view piece = input.substr(0, remaining_);
    input.remove_prefix(piece.size());
    remaining_ -= piece.size();
    if (remaining_ == 0) expects_ = expects_ == Part::chunk ? Part::chunk_end : Part::nothing;
    return piece;
}

bool Http1Reader::end_of_input() {
    if (expects_ == Part::body_until_close) expects_ = Part::nothing;
    return done();
}

namespace {

void append_field(std::string& out, std::string_view name, std::string_view value) {
    out.append(name).append(": ").append(value).append("\r\n");
}

}  // namespace

void Http1Writer::head(std::string& out, const Head& head, bool close, bool may_chunk) {
    if (head.status == 0) {
        out.append(head.method).append(" ").append(head.target).append(" HTTP/1.1\r\n");
        append_field(out, "Host", head.authority.value_or(""));
    } else {
        const std::string_view usual = http::obsolete_reason(http::int_to_status(head.status));
        out.append("HTTP/1.1 ").append(std::to_string(head.status)).append(" ");
        out.append(head.reason.empty() ? usual : head.reason).append("\r\n");
    }
    for (const Field& field : head.fields) append_field(out, field.name, field.value);

    chunked_ = head.has_body && !head.length && may_chunk;
    if (chunked_) append_field(out, "Transfer-Encoding", "chunked");
    if (head.length) append_field(out, "Content-Length", std::to_string(*head.length));
    if (head.upgrade) {
        out += "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    } else if (close || !may_chunk) {
        append_field(out, "Connection", close ? "close" : "keep-alive");
    }
    out += "\r\n";
}

void Http1Writer::before_piece(std::string& out, std::size_t size) const {
    std::array<char, 16> digits{};
    if (chunked_) out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), size, 16).ptr).append("\r\n");
}

void Http1Writer::after_piece(std::string& out) const {
    if (chunked_) out += "\r\n";
}

void Http1Writer::end(std::string& out, const Fields& trailers) const {
    if (!chunked_) return;
    out += "0\r\n";
    for (const Field& field : trailers) append_field(out, field.name, field.value);
    out += "\r\n";
}

std::optional<bool> starts_like_http1(std::string_view bytes) {
    const std::size_t end = bytes.find('\n');
    const std::string_view line = bytes.substr(0, end);
    if (!is_token(line.substr(0, line.find(' ')))) return bytes.empty() ? std::nullopt : std::optional(false);
    if (end != std::string_view::npos) return line.contains(" HTTP/1.");
    return bytes.size() >= max_head_bytes ? std::optional(line.contains(" /")) : std::nullopt;
}

}  // namespace berth::gateway
