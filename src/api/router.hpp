// Finds a request's route, runs it, and turns what it throws into that surface's error envelope.
#pragma once

#include "api/call.hpp"

namespace berth::api {

class Router final : public http::Handler {
public:
    /// `shut_down` ends the server.
    Router(control::ControlPlane& control, std::function<void()> shut_down);

    Task<> handle(http::Exchange& exchange) override;
    http::Response refuse(const Error& error) const override;

private:
    struct Pattern {
        const Route* route;
        std::vector<std::string> segments;
    };

    Task<> dispatch(http::Exchange& exchange, const std::string& request_id, bool& data_plane);

    Routes routes_;
    std::vector<Pattern> patterns_;
    Services services_;
};

}  // namespace berth::api
