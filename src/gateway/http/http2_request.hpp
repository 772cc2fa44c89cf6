// One stream of an HTTP/2 connection, as an exchange. Only that connection knows it by this type.
#pragma once

#include <nghttp2/nghttp2.h>

#include <deque>

#include "gateway/http/http2_connection.hpp"

namespace berth::gateway {

class Http2Connection::Request final : public Exchange {
public:
    Request(std::shared_ptr<Http2Connection> connection, std::int32_t id);
    ~Request() override;

    std::optional<Head> take_head() override;
    std::optional<std::string_view> take_body() override;
    Fields take_trailers() override { return std::exchange(trailers_in_, {}); }
    Task<> more(Deadline deadline) override;
    Task<bool> has_more(Deadline deadline) override;
    void stop_reading() override;
    void put_head(const Head& head) override;
    void put_body(std::string_view bytes) override { output_ += bytes; }
    void put_end(Fields trailers) override;
    Task<> flush() override;
    bool is_sent() const override { return sent_end_; }
    void check() const override { throw_if_closed(); }
    void abort(const std::string& why) override;
    bool declined() const override { return declined_; }
    void decline(const std::string& why) override;
    void on_abandon(std::function<void()> handler) override { on_abandon_ = std::move(handler); }
    Stream* upgradable() override { return nullptr; }

    // What the connection calls.

    /// False if the head is too large.
    bool add_field(std::string_view name, std::string_view value);

    void add_data(std::string_view bytes);
    void received(const nghttp2_frame_hd& frame);
    void sent(const nghttp2_frame_hd& frame);
    void note_declined() { declined_ = !serves() && !in_body_; }

    /// The stream is over, well or badly. With `malformed`, the peer broke the protocol.
    void end(const std::string& why, bool malformed = false);

private:
    bool serves() const { return static_cast<bool>(owner_->on_request_); }

    /// Whoever asks has passed on what it took, so only now is there room for more.
    bool has_input();

    void reset(std::uint32_t code);
    void throw_if_closed() const;
    void throw_if_failed() const;
    static ssize_t provide(nghttp2_session* session, std::int32_t id, std::uint8_t* buffer, std::size_t room,
                           std::uint32_t* flags, nghttp2_data_source* source, void* connection);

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

}  // namespace berth::gateway
