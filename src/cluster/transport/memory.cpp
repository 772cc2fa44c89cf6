#include "cluster/transport/memory.hpp"

namespace berth::cluster {
namespace {

/// What the two ends share.
struct Pipe {
    struct Receiver {
        TaskGroup* tasks = nullptr;  ///< Null until that end has started.
        std::shared_ptr<Connection::Handlers> handlers;
    };

    struct Reply {
        std::optional<json::value> body;
        std::optional<Error> failure;
        Signal arrived;
    };

    std::string node;
    std::array<Receiver, 2> receivers;
    std::list<Reply*> awaited;
    std::optional<std::string> ended;
    Signal changed;
};

Task<> answer_into(const Connection::Handlers& handlers, std::string name, json::value arguments, Pipe::Reply& reply) {
    reply.body = co_await handlers.answer(std::move(name), std::move(arguments));
}

Task<> deliver_call(std::shared_ptr<Connection::Handlers> handlers, std::string name, json::value arguments,
                    std::shared_ptr<Pipe::Reply> reply) {
    reply->failure = co_await attempt(answer_into(*handlers, std::move(name), std::move(arguments), *reply));
    reply->arrived.notify_all();
}

Task<> deliver_notice(std::shared_ptr<Connection::Handlers> handlers, std::string name, json::value body) {
    handlers->notice(name, body);
    co_return;
}

/// Each message is a task of the other end, so that it runs in turn, and a caller that gives up does not end it.
class MemoryConnection final : public Connection {
public:
    MemoryConnection(std::shared_ptr<Pipe> pipe, bool is_workers)
        : pipe_(std::move(pipe)),
          own_(pipe_->receivers.at(is_workers ? 0 : 1)),
          other_(pipe_->receivers.at(is_workers ? 1 : 0)),
          speaks_first_(is_workers) {}

    Task<> shake_hands(Deadline deadline) override {
        const auto settled = [this] { return !speaks_first_ || other_.tasks != nullptr || closed(); };
        if (!co_await pipe_->changed.wait_until(settled, deadline)) throw unreachable("the server has not answered");
    }

    std::optional<std::string> peer_name() const override { return pipe_->node; }
    std::string binding() const override { return ""; }

    void start(TaskGroup& tasks, ConnectionLimits /*limits*/, Handlers handlers) override {
        if (!closed()) own_ = {&tasks, std::make_shared<Handlers>(std::move(handlers))};
        pipe_->changed.notify_all();
    }

    void set_limits(ConnectionLimits /*limits*/) override {}

    Task<json::value> exchange(std::string name, json::value arguments, Deadline deadline) override {
        const std::shared_ptr<Pipe> pipe = pipe_;
        const auto reply = std::make_shared<Pipe::Reply>();
        const ScopeExit forget(
            [&, place = pipe->awaited.insert(pipe->awaited.end(), reply.get())] { pipe->awaited.erase(place); });
        if (!closed())
            other_.tasks->spawn("answer a call", deliver_call(other_.handlers, name, std::move(arguments), reply));
        co_await reply->arrived.wait_until([&] { return reply->body || reply->failure || pipe->ended; }, deadline);
        if (reply->failure) throw Error(*reply->failure);
        if (!reply->body)
            throw unreachable("there was no reply to `" + name + "`: " + pipe->ended.value_or("it took too long"));
        co_return std::move(*reply->body);
    }

    void post(std::string name, json::value body) override {
        if (!closed())
            other_.tasks->spawn("take a notice", deliver_notice(other_.handlers, std::move(name), std::move(body)));
    }

    Task<std::unique_ptr<channel::Stream>> open_stream(json::value request, Deadline /*deadline*/) override {
        if (closed()) throw unreachable("the server is shutting down");
        const std::shared_ptr<Handlers> handlers = other_.handlers;
        co_return co_await handlers->open(std::move(request));
    }

    /// It relays none.
    void close_streams() override {}

    void close(const std::string& why) override {
        if (closed()) return;
        const std::shared_ptr<Pipe> pipe = pipe_;
        pipe->ended = why;
        for (Pipe::Reply* reply : pipe->awaited) reply->arrived.notify_all();
        pipe->changed.notify_all();
        // The handlers may own their end.
        pipe->receivers = {};
    }

    bool closed() const override { return pipe_->ended.has_value(); }

    Task<std::string> wait_closed(Deadline deadline) override {
        co_await pipe_->changed.wait_until([this] { return closed(); }, deadline);
        co_return pipe_->ended.value_or("");
    }

private:
    std::shared_ptr<Pipe> pipe_;
    Pipe::Receiver& own_;
    Pipe::Receiver& other_;
    bool speaks_first_;
};

}  // namespace

ConnectionEnds connect_in_memory(std::string node) {
    const auto pipe = std::make_shared<Pipe>();
    pipe->node = std::move(node);
    return {std::make_shared<MemoryConnection>(pipe, true), std::make_shared<MemoryConnection>(pipe, false)};
}

}  // namespace berth::cluster
