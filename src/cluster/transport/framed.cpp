#include "cluster/transport/framed.hpp"

#include "cluster/transport/remote_stream.hpp"
#include "cluster/transport/streams.hpp"

namespace berth::cluster {
namespace {

Task<Parcel> answer_or_relay(const Connection::Handlers& handlers, Streams& streams, std::string call,
                             Parcel arguments) {
    if (handlers.open && call == stream_calls::open)
        co_return Parcel{streams.add(co_await handlers.open(std::move(arguments.body)))};
    if (handlers.open && call == stream_calls::pull)
        co_return Parcel{nullptr, co_await streams.pull(from_json<std::int64_t>(arguments.body))};
    if (handlers.open && call == stream_calls::push)
        co_return Parcel{co_await streams.push(from_json<Push>(arguments.body), std::move(arguments.bytes))};
    co_return Parcel{co_await handlers.answer(std::move(call), std::move(arguments.body))};
}

class FramedConnection final : public Connection {
public:
    explicit FramedConnection(std::unique_ptr<ByteStream> bytes) : wire_(std::make_shared<Wire>(std::move(bytes))) {}

    Task<> shake_hands(Deadline deadline) override { return wire_->bytes().shake_hands(deadline); }
    std::optional<std::string> peer_name() const override { return wire_->bytes().peer_name(); }
    std::string binding() const override { return wire_->bytes().binding(); }

    void start(TaskGroup& tasks, ConnectionLimits limits, Handlers handlers) override {
        tasks_ = &tasks;
        // The wire keeps these for as long as any answer is under way.
        const auto kept = std::make_shared<Handlers>(std::move(handlers));
        wire_->start(tasks, limits,
                     {[kept, streams = streams_](std::string call, Parcel arguments) {
                          return answer_or_relay(*kept, *streams, std::move(call), std::move(arguments));
                      },
                      [kept, streams = streams_](const std::string& name, const json::value& body) {
                          if (name == stream_calls::close) return streams->close(from_json<std::int64_t>(body));
                          if (kept->notice) kept->notice(name, body);
                      }});
    }

    void set_limits(ConnectionLimits limits) override { wire_->set_limits(limits); }

    Task<json::value> exchange(std::string name, json::value arguments, Deadline deadline) override {
        co_return (co_await wire_->call(std::move(name), {std::move(arguments)}, deadline)).body;
    }

    void post(std::string name, json::value body) override { wire_->notify(std::move(name), std::move(body)); }

    Task<std::unique_ptr<channel::Stream>> open_stream(json::value request, Deadline deadline) override {
        const std::shared_ptr<Wire> wire = wire_;
        TaskGroup& tasks = *tasks_;
        const Parcel reply = co_await wire->call(stream_calls::open, {std::move(request)}, deadline);
        co_return remote_stream(tasks, wire, from_json<std::int64_t>(reply.body));
    }

    void close_streams() override { streams_->close_all(); }

    void close(const std::string& why) override {
        wire_->close(why);
        close_streams();
    }

    bool closed() const override { return wire_->closed(); }
    Task<std::string> wait_closed(Deadline deadline) override { return wire_->wait_closed(deadline); }

private:
    std::shared_ptr<Wire> wire_;
    std::shared_ptr<Streams> streams_ = std::make_shared<Streams>();
    TaskGroup* tasks_ = nullptr;
};

}  // namespace

std::shared_ptr<Connection> framed_connection(std::unique_ptr<ByteStream> bytes) {
    return std::make_shared<FramedConnection>(std::move(bytes));
}

}  // namespace berth::cluster
