// An HTTP/2 connection, on either side. Each of its streams is an exchange.
//
// A stream's window opens only as its bytes are taken, so a slow reader holds back its source and no other stream.
#pragma once

#include <map>

#include "gateway/core/exchange.hpp"

struct nghttp2_session;

namespace berth::gateway {

/// Shared by its exchanges, and by whoever runs it.
class Http2Connection : public std::enable_shared_from_this<Http2Connection> {
public:
    using Handler = std::function<void(std::unique_ptr<Exchange>)>;

    /// `buffered` counts the unread bytes of all connections. On the guest's side, `on_request` gets each new stream.
    Http2Connection(std::unique_ptr<Stream> stream, std::size_t& buffered, Handler on_request = nullptr);
    ~Http2Connection();

    /// Until the connection ends. Returns the limit that the peer broke, if that was why.
    Task<std::optional<std::string>> run();
    void close(const std::string& why);

    bool accepts_requests() const;
    bool busy() const { return open_exchanges_ != 0; }
    std::unique_ptr<Exchange> open();

private:
    class Request;
    struct Callbacks;

    Task<> receive();
    Task<> transmit();
    Request* find(std::int32_t id) const;
    void begin_request(std::int32_t id);
    void count_reset();

    std::unique_ptr<Stream> stream_;
    std::size_t& buffered_;
    Handler on_request_;
    nghttp2_session* session_ = nullptr;
    std::map<std::int32_t, Request*> requests_;
    std::size_t open_exchanges_ = 0;
    Deadline resets_until_;
    std::optional<std::string> closed_;
    std::optional<std::string> abuse_;
    Signal has_output_;
};

}  // namespace berth::gateway
