// One request as a handler sees it.
#pragma once

#include "api/fields.hpp"
#include "api/route.hpp"
#include "control/control_plane.hpp"
#include "http/server.hpp"

namespace berth::api {

/// What handlers work with.
struct Services {
    control::ControlPlane& control;
    const Routes& routes;
    std::function<void()> shut_down;
    std::size_t body_bytes = 0;         ///< Held by all calls together.
    std::size_t exec_output_bytes = 0;  ///< Held by all `exec` calls together.
};

class Call {
public:
    Call(Services& services, http::Exchange& exchange, const Route& route, http::Target target,
         std::map<std::string, std::string> parameters, std::string request_id)
        : services_(services),
          exchange_(exchange),
          route_(route),
          target_(std::move(target)),
          parameters_(std::move(parameters)),
          request_id_(std::move(request_id)) {}

    /// Checks the API key, if the route takes one, and only then reads the body.
    Task<> prepare();

    Services& services() const { return services_; }
    control::ControlPlane& control() const { return services_.control; }
    const Caller& caller() const { return caller_; }
    Field body() const { return {&body_, ""}; }
    std::optional<std::string> header(const std::string& name) const { return exchange_.request().header(name); }
    std::optional<std::string> bearer() const;
    bool client_gone() const { return exchange_.client_gone(); }

    const std::string& parameter(const std::string& name) const { return parameters_.at(name); }
    SandboxId sandbox() const { return SandboxId::parse(parameter("sandbox_id")); }
    const std::multimap<std::string, std::string>& query() const { return target_.query; }
    std::optional<std::string> query(const std::string& name) const;

    store::Idempotency idempotency() const;

    /// From `Prefer: wait=SECONDS`.
    std::optional<Deadline> wait_until() const;
    bool accepts_events() const;
    std::int64_t last_event_id() const;

    // A cursor is good only for the list that it came from.
    std::int64_t page_limit() const;
    std::optional<std::string> page_position() const;
    store::PageRequest page() const;
    Task<> reply_page(json::array items, std::optional<std::string> next_position);

    template <class T, class Render>
    Task<> reply_page(store::Page<T> page, Render render) {
        json::array items;
        for (const T& item : page.items) items.push_back(render(item));
        co_await reply_page(std::move(items), page.next ? std::optional(encode(*page.next)) : std::nullopt);
    }

    void add_header(std::string name, std::string value) { headers_.emplace_back(std::move(name), std::move(value)); }

    /// With the route's status.
    Task<> reply(json::value body);
    Task<> reply_text(int status, std::string media_type, std::string body);

    Task<> begin_events();
    Task<> send_event(http::Event event);

    /// Call it when a stream has had nothing to say for a moment. False if the client has gone.
    Task<bool> keep_alive();

private:
    std::string cursor_for(std::string_view position) const;

    Services& services_;
    http::Exchange& exchange_;
    const Route& route_;
    http::Target target_;
    std::map<std::string, std::string> parameters_;
    std::string request_id_;
    Caller caller_;
    json::value body_;
    http::Headers headers_;
    ScopeExit counted_;
    Deadline comment_at_;
};

/// The headers of every reply.
http::Headers reply_headers(const std::string& request_id, const std::string& media_type);

/// What the data plane's envelope holds, and a stream's error event.
json::object data_plane_error(const Error& error);

}  // namespace berth::api
