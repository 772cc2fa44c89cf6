// A blocking HTTP client that keeps its connection. One thread uses it at a time.
#pragma once

#include <functional>
#include <memory>

#include "base/time.hpp"
#include "http/message.hpp"

namespace berth::http {

struct ClientRequest {
    std::string method;
    std::string url;
    Headers headers;
    std::optional<std::string> body;

    /// Gives up after this long without a byte.
    std::chrono::seconds patience = 90s;

    /// Gets the body of a successful reply as it arrives, in place of the Response.
    std::function<void(std::string_view)> on_data;

    bool follows_redirects = false;
};

class Client {
public:
    Client();

    /// Throws `service_unavailable`, with the reason `unreachable`, if there is no whole reply.
    Response send(const ClientRequest& request);

private:
    std::unique_ptr<void, void (*)(void*)> handle_;
};

}  // namespace berth::http
