// One request as a handler sees it.
#pragma once

#include "api/core/fields.hpp"
#include "api/core/route.hpp"
#include "control/control_plane.hpp"
#include "http/server.hpp"

namespace berth::api {

/// What handlers work with.
struct Services {
    control::ControlPlane& control;
    const Routes& routes;
    std::string domain;  ///< Of the host names of ports.
    bool serves_tls = false;
    Millis e2b_queue_timeout{};
    std::function<void()> shut_down;
    Semaphore signature_search{1};
    std::size_t body_bytes = 0;         ///< Held by all calls together.
    std::size_t exec_output_bytes = 0;  ///< Held by all `exec` calls together.
};

/// Where a stream's events go.
class EventSink {
public:
    virtual ~EventSink() = default;
    virtual Task<> send_event(http::Event event) = 0;

    /// Call it when a stream has had nothing to say for a moment. False if the client has gone.
    virtual Task<bool> keep_alive() = 0;
};

class Call final : public EventSink {
public:
    Call(Services& services, http::Exchange& exchange, const Route& route, http::Target target,
         std::map<std::string, std::string> parameters, std::string request_id)
        : services_(services),
          exchange_(exchange),
          route_(route),
          target_(std::move(target)),
          parameters_(std::move(parameters)),
          request_id_(std::move(request_id)) {}

    /// Checks the API key, if the route takes one, and only then reads the body. Refuses any name that the route does
    /// not know.
    Task<> prepare();

    /// For a stream that has no end of its own. Throws, within seconds, once its key has expired or been revoked.
    Task<> confirm_key();

    /// For a route that leaves its body to its handler. It becomes `body()`.
    void take_json(std::string_view text);

    /// Counts bytes of a body that are held, until the result goes away. Throws if the server holds too many.
    ScopeExit count_body(std::size_t size);

    Services& services() const { return services_; }
    control::ControlPlane& control() const { return services_.control; }
    http::Exchange& exchange() const { return exchange_; }
    const Caller& caller() const { return caller_; }
    Field body() const;
    std::optional<std::string> header(const std::string& name) const { return exchange_.request().header(name); }
    bool client_gone() const { return exchange_.client_gone(); }

    const std::string& parameter(const std::string& name) const { return parameters_.at(name); }
    SandboxId sandbox() const;

    /// The body's, or else the key's.
    std::string scope() const;
    const std::multimap<std::string, std::string>& query() const { return target_.query; }
    std::optional<std::string> query(const std::string& name) const;

    /// The first choice is the default.
    std::string query_choice(const std::string& name, const std::vector<std::string>& choices) const;
    bool query_flag(const std::string& name, bool fallback) const;

    store::Idempotency idempotency() const;

    /// From `Prefer: wait=SECONDS`.
    std::optional<Deadline> wait_until() const;

    /// How long it waits for room: as `queue_timeout` says, or on E2B's routes as the operator has set.
    control::Patience patience();
    bool accepts_events() const;
    std::int64_t last_event_id() const;

    // A cursor is good only for the list that it came from.
    std::int64_t page_limit() const;
    std::string cursor_for(std::string_view position) const;
    std::optional<std::string> page_position(const std::string& parameter = "cursor") const;
    store::PageRequest page(const std::string& parameter = "cursor") const;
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
    Task<> send_event(http::Event event) override;
    Task<bool> keep_alive() override;

    Task<> begin_body(int status, const std::string& media_type, std::optional<std::int64_t> length);

    /// The next part of a body that the route leaves to its handler. It is empty at the end.
    Task<std::string> read_some();

private:
    Task<> authenticate(Role least);
    Task<> read_json();
    Task<> require_wanted();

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
    Deadline confirm_at_;
};

std::optional<std::string> bearer_of(const http::Request& request);

/// An event whose JSON has its `type` first.
http::Event typed_event(const char* type, json::object fields, std::optional<std::int64_t> id = std::nullopt);

/// The headers of every reply.
http::Headers reply_headers(const std::string& request_id, const std::string& media_type);

/// What the data plane's envelope holds, and a stream's error event.
json::object data_plane_error(const Error& error);

}  // namespace berth::api
