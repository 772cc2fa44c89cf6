// The commands' client of the native API.
#pragma once

#include "base/scope_exit.hpp"
#include "http/client.hpp"
#include "http/websocket.hpp"
#include "server/config.hpp"

namespace berth::cli {

struct Endpoint {
    std::string url;
    std::string key;
    bool allow_plain_http = false;

    /// The server that the settings name, or else the saved one, or else the local one, which is started if need be.
    static Endpoint of(const server::Config& config);
};

/// The API's errors are thrown as Errors. One thread uses it at a time.
class ApiClient {
public:
    explicit ApiClient(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

    const Endpoint& endpoint() const { return endpoint_; }

    json::value call(const std::string& method, const std::string& path, const json::value& body = nullptr,
                     http::Headers headers = {}, std::chrono::seconds patience = 6min);

    /// Every page of a list, up to `most` items.
    json::array list(const std::string& path, std::size_t most = std::numeric_limits<std::size_t>::max());

    /// Makes a request that answers 202 and returns that reply, with its `operation` ended.
    json::object await(const std::string& method, const std::string& path, const json::value& body = nullptr);

    /// Likewise, for a reply that has come already.
    json::object await_operation(json::object accepted);

    /// Like `await`, for a POST that may wait for room. It says so once it has to wait.
    json::object await_room(const std::string& path, const json::value& body, Millis queue_timeout);

    /// It is called before such a wait, and its result is kept until the wait ends.
    std::function<ScopeExit()> on_wait;

    /// Like `await`, and throws if the operation failed.
    json::object perform(const std::string& method, const std::string& path, const json::value& body = nullptr);

    void stream(const std::string& path, http::Headers headers, const std::function<void(const http::Event&)>& on_event,
                Deadline deadline = never);

    /// A POST whose reply is bytes.
    std::string read(const std::string& path, const json::value& body);

    /// `produce` runs on another thread, and writes the body. If it throws, the request is cut off.
    using Writer = std::function<void(std::string_view)>;
    json::value upload(const std::string& method, const std::string& path,
                       const std::function<void(const Writer&)>& produce);

    /// `consume` runs on another thread, and reads the body, of which there is no more when it gets no bytes.
    using Reader = std::function<std::string_view()>;
    void download(const std::string& path, const std::function<void(const Reader&)>& consume);

    /// Attaches to a session, whose reply has `attach`.
    Task<std::unique_ptr<http::WebSocket>> attach(const json::value& session, std::string query) const;

    json::array volumes();

    /// The id of the volume that has this id or this name.
    std::string volume_id(const std::string& reference);

    /// The id of the sandbox that has this id, this name, or an id that starts or ends this way.
    std::string sandbox_id(const std::string& reference);
    std::string sandbox_path(const std::string& reference) { return "/v1/sandboxes/" + sandbox_id(reference); }

    /// The id of the snapshot that has this id or this label.
    std::string snapshot_id(const std::string& reference);

    /// Makes a create's request, with its snapshot and volumes given either way, and returns as `await` does.
    json::object create_sandbox(json::object body, Millis queue_timeout);

private:
    http::Response send(http::ClientRequest request);

    Endpoint endpoint_;
    http::Client client_;
};

/// `ids` are those that `reference` could mean. Throws unless there is exactly one.
std::string only_one(const std::vector<std::string>& ids, const std::string& reference, const std::string& if_none);

/// Throws the error of the operation in `accepted`, if it failed.
void require_success(const json::object& accepted);

/// From `{code, message, details}`, in either envelope's form.
Error error_from(const json::value& body);

}  // namespace berth::cli
