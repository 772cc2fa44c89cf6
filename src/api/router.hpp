// Finds a request's route, runs it, and turns what it throws into that surface's error envelope.
#pragma once

#include "api/core/call.hpp"

namespace berth::api {

class Router final : public http::Handler {
public:
    /// `shut_down` ends the server.
    Router(control::ControlPlane& control, std::string domain, bool serves_tls, Millis e2b_queue_timeout,
           std::function<void()> shut_down);

    Task<> handle(http::Exchange& exchange) override;
    http::Response refuse(const Error& error) const override;

private:
    struct Pattern {
        const Route* route;
        std::vector<std::string> segments;
    };

    /// As far as a request has got.
    struct Found {
        Surface surface;
        const Route* route = nullptr;
        bool is_for_port = false;
    };

    Task<> dispatch(http::Exchange& exchange, const std::string& request_id, Found& found);
    void report(const http::Exchange& exchange, const std::string& request_id, const Found& found,
                Clock::time_point start) const;

    Routes routes_;
    std::vector<Pattern> patterns_;
    Services services_;
};

}  // namespace berth::api
