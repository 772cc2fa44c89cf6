// One connection between a worker and a replica, with typed calls in both directions. Messages arrive in the order in
// which they were sent. It runs over TLS in a cluster, and in memory on a single server.
#pragma once

#include "base/record.hpp"
#include "channel/stream.hpp"

namespace berth::cluster {

/// A single argument travels bare, and several as a list.
template <class Signature>
struct Call {
    const char* name;
};

/// A message that wants no reply.
template <class Body>
struct Notice {
    const char* name;
};

/// The error for a call that may or may not have arrived.
inline Error unreachable(const std::string& why) { return {Code::service_unavailable, why, Reason::node_unreachable}; }

/// How much the other side can make this one hold.
struct ConnectionLimits {
    std::size_t message = 0;
    std::size_t calls = 0;
    Millis patience{};                                             ///< How long it may be silent.
    std::size_t in_all = std::numeric_limits<std::size_t>::max();  ///< Bytes, over the connection's life.
};

template <class... Values>
json::value list_of(const Values&... values) {
    json::array list;
    (list.push_back(to_json(values)), ...);
    return list;
}

template <class Result>
Task<Result> decode_reply(Task<json::value> reply) {
    if constexpr (std::is_void_v<Result>) {
        co_await std::move(reply);
    } else {
        co_return from_json<Result>(co_await std::move(reply));
    }
}

/// Calls `handler` with the list's items as `Parameters`, and returns its result as JSON.
template <class Result, class... Parameters, class Handler>
Task<json::value> invoke_with(Handler handler, json::value list) {
    [[maybe_unused]] std::size_t next = 0;
    // Braces evaluate in order.
    std::tuple<Parameters...> values{from_json<Parameters>(list.at(next++))...};
    list = nullptr;
    Task<Result> work = std::apply(handler, std::move(values));
    if constexpr (std::is_void_v<Result>) {
        co_await std::move(work);
        co_return nullptr;
    } else {
        co_return to_json(co_await std::move(work));
    }
}

/// Shared by its owner, its tasks and the calls under way.
class Connection {
public:
    struct Handlers {
        /// What it throws becomes the reply.
        std::function<Task<json::value>(std::string call, json::value arguments)> answer;

        /// It runs before any later message is looked at.
        std::function<void(const std::string& name, const json::value& body)> notice;

        /// A worker's side of `open_stream`.
        std::function<Task<std::unique_ptr<channel::Stream>>(json::value request)> open;
    };

    virtual ~Connection() = default;

    /// Call it first. It throws unless the other side answers.
    virtual Task<> shake_hands(Deadline deadline) = 0;

    /// The node that the other side has proved to be, if any.
    virtual std::optional<std::string> peer_name() const = 0;

    /// A secret that only the two ends of this connection have.
    virtual std::string binding() const = 0;

    /// The handlers run in `tasks`.
    virtual void start(TaskGroup& tasks, ConnectionLimits limits, Handlers handlers) = 0;
    virtual void set_limits(ConnectionLimits limits) = 0;

    /// Throws the other side's error, or `unreachable` at the deadline or once closed.
    virtual Task<json::value> exchange(std::string name, json::value arguments, Deadline deadline) = 0;
    virtual void post(std::string name, json::value body) = 0;

    /// Opens a stream to a guest of the other side, and throws likewise.
    virtual Task<std::unique_ptr<channel::Stream>> open_stream(json::value request, Deadline deadline) = 0;

    /// Ends the streams that it relays for the other side.
    virtual void close_streams() = 0;

    virtual void close(const std::string& why) = 0;
    virtual bool closed() const = 0;

    /// Returns why it closed.
    virtual Task<std::string> wait_closed(Deadline deadline) = 0;

    template <class Result, class... Parameters>
    Task<Result> call(Call<Result(Parameters...)> which, Deadline deadline,
                      const std::type_identity_t<Parameters>&... arguments) {
        json::value list = list_of(arguments...);
        return decode_reply<Result>(
            exchange(which.name, std::move(sizeof...(Parameters) == 1 ? list.at(0) : list), deadline));
    }

    template <class Body>
    void notify(Notice<Body> which, const std::type_identity_t<Body>& body) {
        post(which.name, to_json(body));
    }
};

/// The body of a notice, if it is `which`.
template <class Body>
std::optional<Body> notice_as(Notice<Body> which, const std::string& name, const json::value& body) {
    return name == which.name ? std::optional<Body>(std::in_place, from_json<Body>(body)) : std::nullopt;
}

/// Answers a call that is known to be `which`.
template <class Result, class... Parameters, class Handler>
Task<json::value> answer_as(Call<Result(Parameters...)> /*which*/, json::value arguments, Handler handler) {
    if (sizeof...(Parameters) != 1) return invoke_with<Result, Parameters...>(std::move(handler), std::move(arguments));
    json::array list;
    list.push_back(std::move(arguments));
    return invoke_with<Result, Parameters...>(std::move(handler), std::move(list));
}

/// Connects to the replica at an address. The handshake is the caller's.
using Dialer = std::function<Task<std::shared_ptr<Connection>>(std::string address)>;

/// Call it before decoding what a worker has sent, since each `{}` of a list would become a whole record.
void require_few_values(const json::value& value, std::size_t most);

}  // namespace berth::cluster
