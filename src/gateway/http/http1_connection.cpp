#include "gateway/http/http1_connection.hpp"

namespace berth::gateway {

/// A malformed response is not the guest's fault.
template <class Read>
auto Http1Connection::blaming_peer(Read read) {
    try {
        return read();
    } catch (const Refusal& refusal) {
        closing_ = true;
        if (side_ == Side::guest) throw;
        throw Refusal(502, refusal.rule(), std::string("the host's response was refused: ") + refusal.what());
    }
}

bool Http1Connection::recycle() {
    if (closing_ || !std::exchange(written_, false) || !reader_.done() || !reader_.keeps_alive()) return false;
    if (side_ == Side::guest) reader_ = Http1Reader(reads_);
    return true;
}

std::optional<Head> Http1Connection::take_head() {
    std::optional<Head> head = blaming_peer([this] { return reader_.head(stream_->input()); });
    if (head && side_ == Side::upstream && head->status < 200) reader_ = Http1Reader(reads_);
    return head;
}

std::optional<std::string_view> Http1Connection::take_body() {
    return blaming_peer([this] { return reader_.body(stream_->input()); });
}

Task<> Http1Connection::more(Deadline deadline) {
    if (co_await stream_->fill(deadline)) co_return;
    closing_ = true;
    if (!reader_.end_of_input()) throw Error(Code::service_unavailable, "the connection closed early");
}

void Http1Connection::stop_reading() {
    if (reader_.done()) return;
    closing_ = true;
    stream_->interrupt();
}

void Http1Connection::put_head(const Head& head) {
    if (side_ == Side::upstream) {
        reads_ = head.method == "HEAD" ? Http1Reader::Kind::response_to_head : Http1Reader::Kind::response;
        reader_ = Http1Reader(reads_);
        return writer_.head(stream_->output(), head, false);
    }
    const bool old = reader_.is_version_10();
    if (head.status < 200 && !head.upgrade) {
        if (!old) writer_.head(stream_->output(), head, false);
        return;
    }
    closing_ = closing_ || head.last || head.upgrade || !reader_.keeps_alive() ||
               (old && head.has_body && !head.length) || (head.status >= 300 && !reader_.done());
    writer_.head(stream_->output(), head, closing_, !old);
}

void Http1Connection::put_body(std::string_view bytes) {
    if (bytes.empty()) return;
    writer_.before_piece(stream_->output(), bytes.size());
    stream_->write(bytes);
    writer_.after_piece(stream_->output());
}

void Http1Connection::put_end(Fields trailers) {
    writer_.end(stream_->output(), trailers);
    written_ = true;
}

void Http1Connection::abort(const std::string& why) {
    closing_ = true;
    stream_->abort(why);
}

}  // namespace berth::gateway
