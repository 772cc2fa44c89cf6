// The connections to hosts that one guest connection has opened. No other guest connection ever uses them.
#pragma once

#include "gateway/core/gateway.hpp"
#include "gateway/http/http1_connection.hpp"
#include "gateway/http/http2_connection.hpp"

namespace berth::gateway {

class Upstreams {
public:
    struct Lease {
        std::unique_ptr<Exchange> exchange;
        bool reused = false;
    };

    /// A host is offered HTTP/2 only if the guest speaks it.
    Upstreams(Gateway& gateway, bool http2) : gateway_(gateway), offer_http2_(http2) {}
    Upstreams(const Upstreams&) = delete;
    Upstreams& operator=(const Upstreams&) = delete;
    ~Upstreams();

    /// An open connection that fits, if there is one.
    Lease reuse(const Flow& flow, const Decision& decision);

    /// Throws a Refusal.
    Task<Lease> open(Flow flow, Decision decision);

    /// Keeps the connection if its exchange ended cleanly.
    void release(Lease lease, const Flow& flow, const Decision& decision);

private:
    /// Requests share a connection only if they would have been dialled alike.
    using Route = std::pair<std::string, bool>;

    Gateway& gateway_;
    bool offer_http2_;
    Semaphore negotiating_{1};
    std::vector<std::pair<Route, std::unique_ptr<Http1Connection>>> idle_;
    std::vector<std::pair<Route, std::shared_ptr<Http2Connection>>> multiplexed_;
};

}  // namespace berth::gateway
