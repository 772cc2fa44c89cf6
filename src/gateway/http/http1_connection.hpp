// An HTTP/1 connection. It is one exchange after another.
#pragma once

#include "gateway/codec/http1.hpp"
#include "gateway/core/exchange.hpp"

namespace berth::gateway {

class Http1Connection final : public Exchange {
public:
    Http1Connection(std::unique_ptr<Stream> stream, Side side) : stream_(std::move(stream)), side_(side) {}

    Stream& stream() { return *stream_; }

    /// Whether both messages were whole and neither asked to close. If so, the next exchange begins.
    bool recycle();

    std::optional<Head> take_head() override;
    std::optional<std::string_view> take_body() override;
    Fields take_trailers() override { return reader_.take_trailers(); }
    Task<> more(Deadline deadline) override;
    Task<bool> has_more(Deadline deadline) override { return stream_->has_more(deadline); }
    void stop_reading() override;
    void put_head(const Head& head) override;
    void put_body(std::string_view bytes) override;
    void put_end(Fields trailers) override;
    Task<> flush() override { return stream_->flush(); }
    bool is_sent() const override { return written_ && !stream_->is_writing(); }
    void check() const override { stream_->throw_if_aborted(); }
    void abort(const std::string& why) override;
    void on_abandon(std::function<void()> handler) override { stream_->on_hang_up(std::move(handler)); }
    Stream* upgradable() override { return stream_.get(); }

private:
    template <class Read>
    auto blaming_peer(Read read);

    std::unique_ptr<Stream> stream_;
    Side side_;
    Http1Reader::Kind reads_ = Http1Reader::Kind::request;
    Http1Reader reader_{reads_};
    Http1Writer writer_;
    bool written_ = false;
    bool closing_ = false;
};

}  // namespace berth::gateway
